import pytest

import kernelbay
import kernelbay.ops


@pytest.mark.parametrize("package", [kernelbay, kernelbay.ops], ids=lambda package: package.__name__)
def test_every_public_name_is_listed_and_can_be_had(package):
    assert set(package.__all__) <= set(dir(package))
    assert all(hasattr(package, name) for name in package.__all__)
    with pytest.raises(AttributeError, match=f"module '{package.__name__}' has no attribute 'nothing'"):
        package.nothing  # noqa: B018
