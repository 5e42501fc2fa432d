"""One instance each of twenty Pydantic models, whose schemas the tests use."""

import datetime as dt
import enum
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, RootModel

T = TypeVar("T")


class Person(BaseModel):
    name: str = Field(description="Full name", examples=["Ada"])
    age: int = Field(ge=0, le=130)
    nickname: str | None = None


class Colour(enum.Enum):
    RED = "red"
    DARK_RED = "dark red"
    REDDISH = "reddish"


class Priority(enum.IntEnum):
    LOW = -1
    HIGH = 10
    URGENT = 100


class Ticket(BaseModel):
    colour: Colour = Colour.RED
    priority: Priority
    open: bool


class Scores(BaseModel):
    confidence: float = Field(ge=0, le=1)
    price: float = Field(gt=0)
    latitude: float = Field(gt=-90, lt=90)
    tiny: float = Field(ge=1.5e-7, le=2.5e-7)
    free: float


class Counters(BaseModel):
    debt: int = Field(lt=-17, gt=-2300)
    year: int = Field(ge=1987, le=2031)
    serial: int = Field(ge=2**63 - 3, le=2**64 - 1)
    free: int


class Codes(BaseModel):
    country: str = Field(min_length=2, max_length=2)
    summary: str = Field(min_length=5, max_length=40)
    empty: str = Field(max_length=0)


class Lists(BaseModel):
    tags: list[Annotated[str, Field(max_length=8)]] = Field(min_length=1, max_length=4)
    matrix: list[Annotated[list[int], Field(min_length=2, max_length=2)]]


class Point(NamedTuple):
    x: float
    y: float


class Tuples(BaseModel):
    row: tuple[int, str, bool]
    at: Point


class Event(BaseModel):
    id: UUID
    day: dt.date
    at: dt.time
    created: dt.datetime
    closed: dt.datetime | None


class Tree(BaseModel):
    value: int
    children: list["Tree"] = Field(default=[], max_length=2)


class Employee(BaseModel):
    badge: int
    team: "Team | None"


class Team(BaseModel):
    lead: Employee


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    barks: bool = True


class Owner(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]


class Number(BaseModel):
    op: Literal["number"]
    value: int


class Negation(BaseModel):
    of: "Expression"
    op: Literal["-"]


class Root(BaseModel):
    of: "Expression"
    op: Literal["√"]


class Expression(RootModel[Annotated[Number | Negation | Root, Field(discriminator="op")]]):
    pass


class Unions(BaseModel):
    scalar: int | float | str | None
    record: Person | Ticket | list[Cat]
    size: Literal["automatic"] | Annotated[str, Field(max_length=3)]


class Maps(BaseModel):
    counts: dict[str, int]
    flags: dict[str, list[bool]]


class Anything(BaseModel):
    payload: Any
    extra: dict[str, Any]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")
    version: Literal[2]
    mode: Literal["a", 1, 2.5, True, None]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: int


class Awkward(BaseModel):
    size: Literal["größe", "日本語", "😀", 'say "hi"\n', "a\\b/c"] = Field(alias='Größe "😀"')
    type: bool = Field(alias="$ref")


class Page(BaseModel, Generic[T]):
    items: list[T] = Field(max_length=3)
    cursor: str | None = Field(None, deprecated=True)


ADA = Person(name='Ada "the Countess" Łovelace 😀\n\t\\ \x01 </s>', age=36)
NOON = dt.datetime(2024, 2, 29, 12, 0, 59, 250, dt.timezone(dt.timedelta(hours=-5, minutes=-30)))
INSTANCES: list[BaseModel] = [
    ADA,
    Ticket(colour=Colour.DARK_RED, priority=Priority.URGENT, open=False),
    Scores(confidence=0.1 + 0.2, price=2.5e-05, latitude=-89.999, tiny=2e-7, free=-6.02e23),
    Counters(debt=-18, year=2000, serial=2**64 - 1, free=0),
    Codes(country="😀é", summary="five!", empty=""),
    Lists(tags=["", "eight ch"], matrix=[[1, -2], [30, 0]]),
    Tuples(row=(1, "two", True), at=Point(-0.0, 1e-300)),
    Event(id=UUID(int=2**127 // 3), day=NOON.date(), at=NOON.timetz(), created=NOON, closed=None),
    Tree(value=1, children=[Tree(value=2, children=[Tree(value=3)]), Tree(value=4)]),
    Team(lead=Employee(badge=1, team=Team(lead=Employee(badge=2, team=None)))),
    Owner(pets=[Cat(), Dog(kind="puppy")]),
    Expression.model_validate({"op": "-", "of": {"op": "√", "of": {"op": "number", "value": 2}}}),
    Unions(scalar=1.5, record=[Cat(lives=1)], size="automatic"),
    Maps(counts={"": 1, "a b": 2, "é": 3}, flags={}),
    Anything(payload=[1, {"a": [None, True, "x", -1.5]}, []], extra={"payload": {}}),
    Strict(version=2, mode=2.5),
    Open.model_validate({"id": 1, "i": "x", "idle": [1]}),
    Awkward.model_validate({'Größe "😀"': 'say "hi"\n', "$ref": True}),
    Page[Person](items=[ADA, ADA]),
    RootModel[list[Colour]]([Colour.RED, Colour.REDDISH]),
]
SCHEMAS: list[dict[str, Any]] = [type(instance).model_json_schema() for instance in INSTANCES]
