"""Sample feeds for `quantize`, from NumPy's files."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from kernelbay.cli.tensors import is_array_file, read_arrays
from kernelbay.errors import ArgumentError, KernelbayError
from kernelbay.graph.feeds import checked_feeds, required_inputs
from kernelbay.graph.ir import Graph
from kernelbay.quantization.samples import MOST_SAMPLES
from kernelbay.tensors import Array


def read_samples(graph: Graph, sources: Sequence[Path]) -> list[dict[str, Any]]:
    """The checked feeds in these files and folders, as far as quantising would read them."""
    files = [file for source in sources for file in _files_in(source)]
    samples = (feeds for file in files for feeds in _samples_in(graph, file, is_alone=len(files) == 1))
    return list(islice(samples, MOST_SAMPLES))


def _files_in(source: Path) -> list[Path]:
    if source.is_dir():
        files = sorted(file for file in source.iterdir() if is_array_file(file.name))
        if not files:
            raise ArgumentError(f"the folder {source} has no .npz or .npy files to take samples from")
        return files
    if not is_array_file(source.name):
        raise ArgumentError(f"samples come in .npz or .npy files, or a folder of them; got {str(source)!r}")
    return [source]


def _samples_in(graph: Graph, file: Path, *, is_alone: bool) -> Iterator[dict[str, Any]]:
    inputs = [info.name for info in required_inputs(graph)]
    stored = read_arrays(file)
    if None in stored and len(inputs) != 1:
        raise ArgumentError(f"{file} holds one array, and the model takes {inputs}: use .npz files")
    arrays = {name or inputs[0]: array for name, array in stored.items()}
    try:
        for feeds in _unstacked(graph, arrays, is_alone=is_alone):
            yield checked_feeds(graph, feeds)
    except KernelbayError as error:
        raise type(error)(f"{file}: {error}") from None


def _unstacked(graph: Graph, arrays: Mapping[str, Array], *, is_alone: bool) -> list[Mapping[str, Array]]:
    """The samples in one file. One batch would be too few samples, so a file that is alone is cut up too."""
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or lengths == {()}:
        return [arrays]
    ((count,),) = lengths
    declared = {info.name: info.shape for info in graph.inputs}
    shapes = [(array.shape, declared.get(name)) for name, array in arrays.items()]
    if all(wanted is not None and len(shape) == len(wanted) + 1 for shape, wanted in shapes):
        return [{name: array[row, ...] for name, array in arrays.items()} for row in range(count)]
    takes_batch_of_one = all(
        wanted and (wanted[0] == 1 or not isinstance(wanted[0], int)) for _, wanted in shapes
    )
    if is_alone and takes_batch_of_one:
        return [{name: array[row : row + 1] for name, array in arrays.items()} for row in range(count)]
    return [arrays]
