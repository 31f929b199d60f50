import os
import tempfile

# Set before anything imports the peers or the runtime. Tests never touch the user's own cache.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
_cache = tempfile.TemporaryDirectory(prefix="kernelbay-tests-")
os.environ["KERNELBAY_CACHE_DIR"] = os.environ.get("KERNELBAY_TEST_CACHE_DIR", _cache.name)
