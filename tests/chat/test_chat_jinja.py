"""The template language, against transformers' Jinja environment."""

import random

import pytest
from chat_support import INVALID_ARGUMENT, QUESTION, UNSUPPORTED, ChatError
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {
    "s": "  Héllo, wörld 🦙\n",
    "n": [3, 1, 2],
    "d": {"z": 1, "a": [True, None, 1.5, 'it\'s "x"\n\x01'], "e": {}, "big": 10**25},
    "people": [{"name": "b", "age": 3}, {"name": "A", "age": 5}, {"name": "c"}],
}
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8 ;; 7 // -2 ;; -7 % 3 ;; 2 ** 10 ;; 1e16 ;; 1.0e-5 ;; 100000.0 ;; 1_000 ;; 7.5 // 2
'a' ~ 1 ~ none ;; 'ab' * 2 ;; n + [4] ;; 1 < 2 < 2 ;; 1 == 1.0 ;; n < [3, 2] ;; 'a' 'b' ;; -n[0]
0 or 'x' ;; 1 and [] ;; not 1 in n ;; 4 not in n ;; 'z' in d ;; 'ö' in s ;; 'x' in missing
1 if missing ;; 1 if false else 2 if false else 3 ;; '\u00e9\x41\n' ;; {1: 'a'}[1] ;; n.0
3 ** 39 ;; (-1) ** 999 ;; [[none], 1] < [[none], 2] ;; s | first ;; s | last ;; s[5:2] ;; s[1:-2:3]
{'e': [], 'n': [n]} | tojson(indent=1) ;; '\x01\x7f🦙' | tojson(ensure_ascii=true)
s[3] ;; s[-2] ;; s[2:7] ;; s[::-1] ;; n[::-2] ;; n[5:] ;; n[-9:2] ;; n[9] ;; d.z ;; d.nothing
d ;; d | tojson ;; d | tojson(indent=2) ;; d | tojson(sort_keys=true, separators=(',', ':'))
s | tojson(ensure_ascii=true) ;; s | length ;; d | length ;; missing | length ;; s | trim
s | upper ;; s | lower ;; 'ab cD' | title ;; 'ab CD' | capitalize ;; s | replace('l', 'LL', 2)
n | sort ;; n | sort(reverse=true) ;; n | min ;; n | max ;; n | first ;; n | last ;; d | list
n | reverse | list ;; n | join('-') ;; [1, 1, 'a', 'A'] | unique | list ;; n | select('odd') | list
people | map(attribute='age', default=0) | list ;; n | map('string') | list ;; d | dictsort | length
people | selectattr('age') | list ;; people | rejectattr('name', 'in', ['b']) | list
people | sort(attribute='name') | join(',', attribute='name') ;; n | reject('gt', 1) | list
missing | default('x') ;; '' | default('x', true) ;; none | d('x') ;; 'a\n\nb' | indent(2, true)
'12' | int ;; '1.9' | int ;; 'x' | int(5) ;; '2.50' | float ;; 'x' | float ;; 3 | float
s.split() ;; s.split(',') ;; s.split(none, 1) ;; 'a,b,'.split(',', 1) ;; s.strip(' H\n')
s.lstrip() ;; s.rstrip()
s.startswith(('x', ' ')) ;; s.endswith('x') ;; s.find('w') ;; '+'.join(['a', 'b'])
d.get('z') ;; d.get('y') ;; d.get('y', 2) ;; d.keys() | list ;; d.values() | list ;; dict(a=1)
range(3) | list ;; range(5, 0, -2) | list ;; strftime_now('%Y') ;; strftime_now is defined
n is iterable ;; s is sequence ;; d is mapping ;; true is number ;; true is integer ;; 1.0 is float
none is none ;; 1 is true ;; false is sameas false ;; 9 is divisibleby 3 ;; 2 is not even
"""
STATEMENTS = [
    "{% for x in n if x > 1 %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for k, v in d | items %}{{ k }}{% endfor %}",
    "{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% break %}{% endfor %}",
    "{% set a = 1 %}{% for x in n %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}",
    "{% set ns = namespace(a=0) %}{% for x in n %}{% set ns.a = ns.a + x %}{% endfor %}{{ ns.a }}",
    "{% set a, b = 1, 2 %}{% set c %} {{ a }}{{ b }} {% endset %}{{ c | trim }}",
    "{% macro f(a, b=2) %}{{ a }}{{ b }}{{ f(a - 1, b=a) if a }}{% endmacro %}{{ f(2) }}",
    "{% filter upper %}a{{ s }}{% endfilter %}{% generation %}b{% endgeneration %}",
    "{{ {'a': {'b': 1}} }}{{ '}}' }}a\r\nb\n\n",
]


def expected(template):
    return render_jinja_template([[QUESTION]], chat_template=template, **VARIABLES)[0][0]


@pytest.fixture
def render(chat, plain_model):
    request = {"messages": [QUESTION], "chat_template_kwargs": VARIABLES}
    return lambda template: chat(plain_model, request, template)["text"]


def test_expressions_and_statements(render):
    expressions = EXPRESSIONS.strip().replace("\n", ";;").split(";;")
    for template in ["{{ " + each + " }}" for each in expressions] + STATEMENTS:
        assert render(template) == expected(template), template


def test_safe_text_escapes_nothing_beside_it(render):
    """Jinja would, and so garbles the calls that Mistral's templates write this way."""
    template = """{{ '{"arguments": ' + d.e | tojson | safe + '}' }}"""
    assert expected(template) == "{&#34;arguments&#34;: {}}"
    assert render(template) == '{"arguments": {}}'


def test_a_byte_order_mark_is_not_text(render):
    assert render("\ufeff{% if 1 %}\r\na{% endif %}") == "a"


def test_a_long_search_is_quick(render):
    assert (
        render("{% set a = 'a' * 999999 %}{{ a[:500000] + 'b' in a }}{{ a in a }}") == "FalseTrue"
    )


def test_whitespace_control(render):
    rng = random.Random(1)

    def tag():
        left, right = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        printed = f"{{{{{left} 1 {right.strip('+')}}}}}"
        return rng.choice([f"{{%{left} set a = 1 {right}%}}", f"{{#{left} c {right}#}}", printed])

    for _ in range(300):
        template = "".join(rng.choice([tag(), " ", "\t", "\n", "x"]) for _ in range(12))
        assert render(template) == expected(template), template


def test_a_damaged_template_renders_or_is_refused(render):
    rng = random.Random(2)
    refused = 0
    for _ in range(300):
        template = list(rng.choice(STATEMENTS))
        for _ in range(2):
            template[rng.randrange(len(template))] = rng.choice(["", *"{}%()[].,|'-=:1é"])
        try:
            render("".join(template))
        except ChatError as error:
            refused += 1
            assert "the chat template, line " in str(error)  # noqa: PT017
    assert 0 < refused < 300


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{% include 'x' %}", "tag 'include'"),
        ("{{ s | wordwrap }}", "filter 'wordwrap'"),
        ("{{ s is escaped }}", "test 'escaped'"),
        ("{{ n.append(1) }}", "method 'append'"),
        ("{{ lipsum() }}", "function 'lipsum'"),
        ("{{ n | unique(attribute='a') }}", "filter 'unique' with attribute"),
    ],
)
def test_an_unknown_construct_is_named(render, template, fault):
    with pytest.raises(ChatError, match=f"line 3: mx does not support the {fault}") as caught:
        render("a\n{# b #}\n" + template)
    assert caught.value.code == UNSUPPORTED


def repeated(start, step):
    return (
        f"{{% set ns = namespace(x={start}) %}}{{% for i in range(99999) %}}"
        f"{{% set ns.x = {step} %}}{{% endfor %}}"
    )


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{{ raise_exception('No way') }}", "line 1: No way"),
        ("{{ missing.name }}", "an undefined value has no 'name'"),
        ("{{ 'a' + 1 }}", "does not work on a string and a whole number"),
        ("{{ 1 // 0 }}", "no finite result"),
        ("{{ 9 ** 99 }}", "overflows"),
        ("{% if 1 %}", "expected 'endif'"),
        ("{% break %}", "out of place"),
        ("{{ 'a }}", "not closed"),
        ("{{ range(10 ** 9) }}", "limit of 100000"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 300"),
        (repeated("'x' * 99999", "ns.x + ''"), "limit of 20000000 steps"),
        (repeated("'x'", "ns.x + ns.x"), "limit of 16777216 bytes"),
        (repeated("1", "[ns.x, ns.x]"), "limit of 16777216 bytes"),
        (repeated("1", "[ns.x]"), "limit of 64"),
        ("{{" + "(" * 9999 + "}}", "limit of 40"),
        ("{% if 1 %}" * 9999, "limit of 40"),
        ("{{ 1" + "+1" * 9999 + "}}", "limit of 200"),
        ("x" * (2**20 + 1), "limit is 1048576"),
    ],
    ids=lambda text: text[:30],
)
def test_faults_and_limits(render, template, fault):
    with pytest.raises(ChatError, match=fault) as caught:
        render(template)
    assert caught.value.code == INVALID_ARGUMENT
