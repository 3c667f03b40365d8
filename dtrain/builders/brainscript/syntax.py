"""The tree of a BrainScript expression."""

from dataclasses import dataclass

from dtrain.builders.brainscript.sites import Site


@dataclass(eq=False)
class Expression:
    site: Site | None


@dataclass(eq=False)
class Literal(Expression):
    value: float | bool | str


@dataclass(eq=False)
class Name(Expression):
    name: str


@dataclass(eq=False)
class RecordLiteral(Expression):
    members: dict[str, Expression]


@dataclass(eq=False)
class ArrayLiteral(Expression):
    items: list[Expression]


@dataclass(eq=False)
class ArrayRange(Expression):
    """`array[first..last] (function)`"""

    first: Expression
    last: Expression
    function: Expression


@dataclass(eq=False)
class Lambda(Expression):
    name: str
    parameters: list[str]
    defaults: dict[str, Expression]
    body: Expression


@dataclass(eq=False)
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(eq=False)
class New(Expression):
    kind: str
    record: Expression


@dataclass(eq=False)
class Operation(Expression):
    """A prefix or an infix operator."""

    symbol: str
    operands: list[Expression]


@dataclass(eq=False)
class Member(Expression):
    owner: Expression
    name: str


@dataclass(eq=False)
class Index(Expression):
    array: Expression
    index: Expression


@dataclass(eq=False)
class Call(Expression):
    function: Expression
    positional: list[Expression]
    named: dict[str, Expression]

    @property
    def callee(self) -> str:
        """What messages call the function."""
        function = self.function
        while isinstance(function, Call):
            function = function.function
        return function.name if isinstance(function, Name | Member) else "a function"
