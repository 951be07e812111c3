"""Lines of Python that change a port, and that still hold when they are run one after another."""

import dataclasses
from collections.abc import Sequence

from dualfit.porting.code import inline
from dualfit.porting.diagnosis.pieces import Piece
from dualfit.porting.findings import (
    COPY_WEIGHTS,
    KERAS_OPTIMIZER,
    KINDS,
    REBUILD,
    Finding,
    submodule,
)
from dualfit.porting.readings import Link

_NEW_WEIGHTS = f"; {COPY_WEIGHTS}; {KERAS_OPTIMIZER}"
_BY_HAND = "# change this by hand: dualfit cannot convert the Keras model to do it for you"


class Adviser:
    """Writes the lines for one port, whose pieces it is given."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._moves: dict[str, tuple[str, str]] = {}  # by the line that puts a part in another

    def _is_changeable(self, link: Link, for_all_uses: bool) -> bool:
        uses = {id(own.link) for own in self._pieces if own.link and own.link.module is link.module}
        return link.module is not None and bool(link.name) and (for_all_uses or len(uses) == 1)

    def replace(self, piece: Piece, new: Piece | None, for_all_uses: bool = False) -> str:
        """Put the module for one of Keras's pieces in place of one of torch's, or take that out."""
        assert piece.link
        code = new.code if new else "nn.Identity()"
        if code is None:
            return REBUILD
        if not self._is_changeable(piece.link, for_all_uses):
            change = f"put {code}(x) in place of" if new else "remove"
            return f"# in forward, {change} this use of {piece.link.name}"
        has_weights = piece.layer.weights or (new and new.layer.weights)
        ending = _NEW_WEIGHTS if has_weights else ""
        return f"module.set_submodule({inline(piece.link.name)}, {code}){ending}"

    def insert(self, new: Piece, beside: Piece | None, is_after: bool) -> str:
        """Add the module for one of Keras's pieces, next to one of torch's."""
        if new.code is None or beside is None:
            return REBUILD
        assert beside.link
        gives_tuple = hasattr(beside.link.module, "batch_first")
        if not self._is_changeable(beside.link, False) or gives_tuple:
            return (
                f"# in forward, apply {new.code} {'after' if is_after else 'before'} {beside.name}"
            )
        return self.wrap(beside.link, new.code, is_after, _NEW_WEIGHTS if new.layer.weights else "")

    def wrap(self, link: Link, code: str, is_after: bool, ending: str = "", start: str = "") -> str:
        """Put a part of the port in an nn.Sequential, with one more module."""
        parts = [submodule(link.name), code][:: 1 if is_after else -1]
        line = (
            f"{start}module.set_submodule({inline(link.name)}, nn.Sequential({', '.join(parts)}))"
        )
        self._moves[line + ending] = link.name, f"{link.name}.{int(not is_after)}"
        return line + ending

    def in_order(self, findings: Sequence[Finding], can_rebuild: bool) -> list[Finding]:
        """Sort findings, and have each fix allow for those before it."""
        ordered = sorted(dict.fromkeys(findings), key=lambda finding: KINDS.index(finding.kind))
        last_new = max((n for n, own in enumerate(ordered) if _NEW_WEIGHTS in own.fix), default=0)
        paths: dict[str, str] = {}
        is_rebuilt, result = False, []
        for number, finding in enumerate(ordered):
            fix = finding.fix if number == last_new else finding.fix.removesuffix(_NEW_WEIGHTS)
            # What a part was wrapped with must stay outside what it is wrapped with later.
            is_wrap = finding.fix in self._moves
            fix = fix if is_wrap else _with_paths(fix, paths)
            if is_wrap:
                old, new = self._moves[finding.fix]
                paths[old] = new + paths.get(old, old).removeprefix(old)
            if is_rebuilt and "submodule(" in fix:
                fix = REBUILD
            is_rebuilt |= fix == REBUILD
            if not can_rebuild and "from_keras" in fix:
                fix = _BY_HAND if fix == REBUILD else fix.partition(f"; {KERAS_OPTIMIZER}")[0]
                fix = _BY_HAND if "from_keras" in fix else fix
            result.append(dataclasses.replace(finding, fix=fix))
        return result


def _with_paths(fix: str, paths: dict[str, str]) -> str:
    for old, new in paths.items():
        fix = fix.replace(f"submodule({inline(old)}", f"submodule({inline(new)}")
    return fix
