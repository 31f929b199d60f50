"""Write the API reference, docs/reference/, from the docstrings.

    python docs/write_reference.py            writes the pages
    python docs/write_reference.py --check    fails if they are out of date; `make lint` runs this

Either way it fails if a public name, or a method or property of a public class, has no docstring. The pages
are plain Markdown, so that they read as well in the repository as on the built site.
"""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"
LINE_LENGTH = 100

PUBLIC_MODULES = (
    "kernelbay",
    "kernelbay.onnx",
    "kernelbay.ops",
    "kernelbay.native",
    "kernelbay.rewrite",
    "kernelbay.subgraphs",
    "kernelbay.testing",
    "kernelbay_numba.toolkit",
    "kernelbay_numba.simd",
    "kernelbay_numba.microkernel",
)
RETURNED_TYPES = "returned-types"
RETURNED_TYPES_HEAD = """# Returned types

The public functions, methods and attributes hand you objects of these types. No public module exports them,
so use them without importing them.
"""

# These members have no underscore because other parts of the core use them. They are not for users.
INTERNAL = {
    "Apply": {"operation", "bound"},
    "Backend": {"offer"},
    "Candidate": {"entry"},
    "Check": {"entries"},
    "Choice": {"basis"},
    "Explanation": {"of"},
    "FunctionKernel": {"summary", "takes_out", "declines", "reshape", "run"},
    "Measurement": {"record", "outcome"},
    "Model": {"graph"},
    "PlannedStep": {"key", "on_host", "group"},
    "Profile": {"of"},
    "Quantization": {"from_json"},
    "Routine": {"address", "generated", "machine_code", "assembly"},
    "Runtime": {"request", "registry", "dispatcher", "runner", "host_runner", "tuner"},
    "Value": {"element", "with_element"},
    "Verification": {"of"},
}
SPECIAL_METHODS = ("__call__", "__enter__", "__getitem__", "__iter__")


class Entry(NamedTuple):
    """An entry is one name's section of the reference."""

    page: str
    name: str
    target: griffe.Object

    @property
    def heading(self) -> str:
        """The kind comes first, so that `Kernel` and `kernel` get different anchors."""
        if self.target.is_class:
            return f"class {self.name}"
        if self.target.is_function:
            return f"function {self.name}"
        return self.name

    def link(self, from_page: str) -> str:
        file = "" if self.page == from_page else f"{self.page}.md"
        return f"[{self.name}]({file}#{self.heading.lower().replace(' ', '-')})"


def resolved(found: griffe.Object | griffe.Alias) -> griffe.Object:
    return found.final_target if found.is_alias else found


def is_field(member: griffe.Object) -> bool:
    return member.is_attribute and "property" not in member.labels


def is_cached_property(member: griffe.Object) -> bool:
    """The core has a `cached_property` of its own, which griffe takes for an ordinary method."""
    return member.is_function and any(str(found.value) == "cached_property" for found in member.decorators)


def public_members(cls: griffe.Class) -> Iterator[griffe.Object]:
    """Yield the members that the reference shows, in the order of the source."""
    for name, member in cls.members.items():
        if member.is_alias or name in INTERNAL.get(cls.name, ()):
            continue
        if name.startswith("_") and name not in SPECIAL_METHODS:
            continue
        # An attribute that only a method sets is public if it has a docstring.
        declared = "class-attribute" in member.labels or not is_set_by_a_method(member, cls)
        if declared or member.docstring:
            yield member


def is_set_by_a_method(member: griffe.Object, cls: griffe.Class) -> bool:
    methods = [other for other in cls.members.values() if not other.is_alias and other.is_function]
    return is_field(member) and any(method.lineno < member.lineno <= method.endlineno for method in methods)


def classes_in(annotation: griffe.Expr | str | None, package: griffe.Module) -> Iterator[griffe.Class]:
    """Yield the classes of Kernelbay's own that an annotation mentions."""
    if not isinstance(annotation, griffe.Expr):
        return
    for part in annotation.iterate(flat=True):
        if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("kernelbay."):
            found = resolved(package[part.canonical_path.removeprefix("kernelbay.")])
            if found.is_class and not found.name.startswith("_"):
                yield found


def returned_classes(target: griffe.Object, package: griffe.Module) -> Iterator[griffe.Class]:
    """Yield the classes that a function returns, that an attribute holds, or that a class's members do."""
    if target.is_class:
        for member in public_members(target):
            yield from returned_classes(member, package)
    else:
        yield from classes_in(target.annotation, package)


def collect_entries(package: griffe.Module) -> list[Entry]:
    """Return an entry for each public name, and then for each class that can be reached from one."""
    entries = []
    for page in PUBLIC_MODULES:
        module = package.modules_collection[page]
        for name in sorted(map(str, module.exports), key=lambda name: (name.lower().strip("_"), name)):
            entries.append(Entry(page, name, resolved(module.members[name])))
    known = {entry.target.path for entry in entries}
    returned = []
    waiting = [entry.target for entry in entries]
    while waiting:
        for cls in returned_classes(waiting.pop(), package):
            if cls.path not in known:
                known.add(cls.path)
                waiting.append(cls)
                returned.append(Entry(RETURNED_TYPES, cls.name, cls))
    return entries + sorted(returned, key=lambda entry: (entry.name, entry.target.path))


def signature(name: str, function: griffe.Function, *, with_result: bool = True) -> str:
    """Return a function's signature, with a line for each parameter if it is long."""
    kinds = griffe.ParameterKind
    parts = []
    previous = None
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if previous is kinds.positional_only and parameter.kind is not kinds.positional_only:
            parts.append("/")
        if parameter.kind is kinds.keyword_only and previous not in (
            kinds.keyword_only,
            kinds.var_positional,
        ):
            parts.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        part = stars + parameter.name
        if parameter.annotation is not None:
            part += f": {parameter.annotation}"
        if parameter.default is not None and not stars:
            part += f" = {parameter.default}"
        parts.append(part)
        previous = parameter.kind
    result = f" -> {function.returns}" if with_result and function.returns is not None else ""
    one_line = f"{name}({', '.join(parts)}){result}"
    if len(one_line) <= LINE_LENGTH:
        return one_line
    return f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"


def declaration(name: str, attribute: griffe.Attribute, *, with_value: bool) -> str:
    """Return an attribute's name with its type, and with its value if that is wanted and short."""
    text = name if attribute.annotation is None else f"{name}: {attribute.annotation}"
    with_its_value = f"{text} = {attribute.value}"
    if with_value and attribute.value is not None and len(with_its_value) <= LINE_LENGTH:
        return with_its_value
    return text


def prose(docstring: griffe.Docstring) -> str:
    """Return a docstring as Markdown. A section such as `Args:`, of lines `name: meaning`, becomes a list."""
    paragraphs = []
    for paragraph in docstring.value.split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if heading in ("Args:", "Attributes:"):
            paragraphs.append(heading)
            paragraph = textwrap.dedent(body)
        if re.match(r"\**[a-z_]\w*: ", paragraph):
            paragraph = re.sub(r"^(\**[a-z_]\w*): ", r"- `\1`: ", paragraph, flags=re.MULTILINE)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def code_block(text: str) -> str:
    return f"```python\n{text}\n```"


class Reference:
    """The reference makes the text of each page, and notes on the way the names that lack a docstring."""

    def __init__(self) -> None:
        folders = [ROOT / "core", ROOT / "plugins" / "numba_jit"]
        loader = griffe.GriffeLoader(search_paths=folders, allow_inspection=False)
        self.package = loader.load("kernelbay")
        loader.load("kernelbay_numba")
        self.entries = collect_entries(self.package)
        self.undocumented: list[griffe.Object] = []

    def pages(self) -> dict[Path, str]:
        return {FOLDER / f"{page}.md": self.page(page) for page in (*PUBLIC_MODULES, RETURNED_TYPES)}

    def page(self, page: str) -> str:
        blocks = ["<!-- `python docs/write_reference.py` writes this page from the docstrings. -->"]
        if page == RETURNED_TYPES:
            blocks.append(RETURNED_TYPES_HEAD.strip())
        else:
            blocks += [f"# {page}", self.description(self.package.modules_collection[page])]
        entries = [entry for entry in self.entries if entry.page == page]
        blocks.append(" ·\n".join(entry.link(page) for entry in entries))
        for entry in entries:
            blocks.append(f"## {entry.heading}".replace("__", r"\_\_"))
            if entry.target.is_class:
                blocks += self.class_blocks(entry)
            else:
                blocks += self.member_blocks(entry.name, entry.target, page)
        return "\n\n".join(blocks) + "\n"

    def class_blocks(self, entry: Entry) -> Iterator[str]:
        cls = entry.target
        constructor = cls.members.get("__init__")
        # A dataclass's constructor has no line of its own, and would only repeat the fields.
        if constructor and constructor.lineno and entry.page != RETURNED_TYPES:
            yield code_block(signature(entry.name, constructor, with_result=False))
        yield self.description(cls)
        if cls.bases:
            yield "Derives from: " + ", ".join(f"`{base}`" for base in cls.bases)
        members = list(public_members(cls))
        if fields := [member for member in members if is_field(member)]:
            yield "Attributes:"
            yield "\n".join(self.field_item(field, entry.page) for field in fields)
        for member in members:
            if not is_field(member):
                yield f"### {entry.name}.{member.name}".replace("__", r"\_\_")
                yield from self.member_blocks(member.name, member, entry.page)

    def field_item(self, field: griffe.Attribute, page: str) -> str:
        """Return a field's item in its class's list. Its name and type may say all, without a docstring."""
        # A dataclass's `field(...)` says more about the implementation than about the default.
        has_default = not is_set_by_a_method(field, field.parent) and not str(field.value).startswith(
            "field("
        )
        item = f"- `{declaration(field.name, field, with_value=has_default)}`"
        if field.docstring:
            item += " — " + " ".join(field.docstring.value.split())
        if links := self.links(field, page):
            item += f" (see {links})"
        return item

    def member_blocks(self, name: str, target: griffe.Object, page: str) -> Iterator[str]:
        if is_cached_property(target):
            yield code_block(f"{name}: {target.returns}")
        elif target.is_function:
            yield code_block(signature(name, target))
        else:
            yield code_block(declaration(name, target, with_value=target.name != "__version__"))
        yield self.description(target)
        if links := self.links(target, page):
            yield f"See {links}."

    def links(self, target: griffe.Object, page: str) -> str:
        """Return links to the other classes that `target` returns or holds."""
        paths = {cls.path for cls in classes_in(target.annotation, self.package)} - {target.parent.path}
        return ", ".join(entry.link(page) for entry in self.entries if entry.target.path in paths)

    def description(self, target: griffe.Object) -> str:
        if target.docstring and target.docstring.value:
            return prose(target.docstring)
        self.undocumented.append(target)
        return ""


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the API reference from the docstrings.")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is stale")
    check_only = parser.parse_args().check

    reference = Reference()
    pages = reference.pages()
    faults = [
        f"{target.filepath.relative_to(ROOT)}:{target.lineno}: {target.path} is public and has no docstring"
        for target in reference.undocumented
    ]
    for path, text in pages.items():
        if not check_only:
            FOLDER.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")
        elif not path.exists() or path.read_text("utf-8") != text:
            faults.append(f"{path.relative_to(ROOT)} is out of date: run `python docs/write_reference.py`")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
