"""Finding the mistakes in control flow that LLVM would report only in its own terms, and with no line."""

from llvmlite import ir

from kernelbay_numba.code.authors import Line, Mistake, current_line
from kernelbay_numba.simd.types import I1


class CheckingBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Emits as any builder does, and remembers the author's line behind each instruction and block."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._lines: dict[int, Line | None] = {}

    def _insert(self, instruction: ir.Instruction) -> None:
        self._lines[id(instruction)] = current_line()
        super()._insert(instruction)

    def append_basic_block(self, name: str = "") -> ir.Block:
        block = super().append_basic_block(name)
        self._lines[id(block)] = current_line()
        return block

    def cbranch(self, condition: ir.Value, if_true: ir.Block, if_false: ir.Block) -> ir.Instruction:
        if condition.type != I1:
            raise TypeError(
                "a condition is one comparison of scalars: for vectors use `select` or `any_lane`"
            )
        return super().cbranch(condition, if_true, if_false)

    def check(self) -> None:
        """Raise for the first mistake in the finished function."""
        blocks = self.function.blocks
        for block in blocks:
            if not block.is_terminated:
                message = "this loop was left by `break` or `return`, which run while the routine compiles"
                raise Mistake(f"{message}: use `section` or `endless`", self._lines.get(id(block)))
        passed = _dominators(blocks)
        for block in blocks:
            for instruction in block.instructions:
                for operand in instruction.operands:
                    if isinstance(operand, ir.Instruction) and operand.parent not in passed[block]:
                        raise Mistake(self._escape_of(operand), self._lines.get(id(instruction)))

    def blamed(self, error: RuntimeError) -> Mistake:
        """LLVM's refusal to parse the function, at the line of the instruction that it quotes."""
        quoted = {line.strip() for line in str(error).splitlines()}
        for block in self.function.blocks:
            for instruction in block.instructions:
                if str(instruction).strip() in quoted:
                    reason = str(error).partition("error: ")[2].partition("\n")[0]
                    return Mistake(f"LLVM refuses this: {reason}", self._lines.get(id(instruction)))
        return Mistake(str(error), line=None)

    def _escape_of(self, operand: ir.Instruction) -> str:
        line = self._lines.get(id(operand))
        origin = f"line {line.number}" if line else "earlier"
        return f"a value from {origin} is used outside its `loop` or `when`: keep it in a `Variable`"


def _dominators(blocks: list[ir.Block]) -> dict[ir.Block, set[ir.Block]]:
    """For each block, the blocks that every way to it passes through, itself among them."""
    predecessors: dict[ir.Block, list[ir.Block]] = {block: [] for block in blocks}
    for block in blocks:
        for target in block.terminator.operands:
            if isinstance(target, ir.Block):
                predecessors[target].append(block)
    entry, *others = blocks
    dominators = {block: set(blocks) for block in others} | {entry: {entry}}
    has_changed = True
    while has_changed:
        has_changed = False
        for block in others:
            common = dominators[block].intersection(*(dominators[other] for other in predecessors[block]))
            if common | {block} != dominators[block]:
                dominators[block] = common | {block}
                has_changed = True
    return dominators
