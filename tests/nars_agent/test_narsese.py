import copy
import pickle
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nars_agent import NarseseError, atom, parse
from nars_agent.narsese import COPULAS, Atom, Compound, is_variable, matches, parse_term, substitute, subterms


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("<{key} --> [reached]>. :|:", None),
        ("<(<$obj --> [ahead]> &/ ^go) =/> <$obj --> [reached]>>.", None),
        ("<({wall} * L2) --> delta_sideways>? :\\:", None),
        ("<{SELF} --> [orient-north]>.", None),
        ("(Lwall1 &| Awall3). :|:", "(Lwall1 && Awall3). :|:"),
        ("  <(*,a,b)-->c>.\t%0.5;0.8% ", "<(a * b) --> c>. {0.500000 0.800000}"),
        ("(--, a)! :|: %1%", "(! a)! :|: {1.000000 0.900000}"),
        ("dt=2 <a =/> b>.", "dt=2.000000 <a =/> b>."),
    ],
)
def test_a_sentence_is_written_as_ona_reads_it(text, written):
    assert str(parse(text)) == (written or text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a term should start"),
        ("<a --> b>", "should end the sentence"),
        ("*volume=0", "a term should start"),
        ("G!", "only in the present"),
        ("a. :\\:", "past or the future"),
        ("a. {1.0 0.9} :|:", "the order is"),
        ("a. {1.5 0.9}", "frequency from 0 to 1"),
        ("a. {1.0 1.0}", "below 1"),
        ("a. {1.0 0.001}", "from 0.01"),
        ("(" * 6 + "a" + " * b)" * 6 + ".", "6 levels"),
        ("(" * 900, "6 levels"),
        ("a" * 32 + ".", "31 characters"),
        ("<coffin bed --> thing>.", "no spaces"),
        ("<café --> thing>.", "no spaces"),
        ("(&/,a,b,c).", "third part"),
        ("(a && b && c).", "third part"),
        ("{a b c}.", "third part"),
        ("<a --> [b>.", '"]" should close the set'),
        ("<a --> b.", '">" should close the statement'),
        ("(a ! b).", "two parts"),
        ("<((a &/ ^go) &/ ^go) =/> b>.", "two operations"),
        ("(((a &/ b) &/ c) &/ d)! :|:", "more than ONA's 3 events"),
        ("(((($1 * $2) * ($3 * $4)) * (($5 * $6) * ($7 * $8))) * ($9 * $10)).", "9 variables"),
        ("<a =/> b>. :|:", "no tense"),
        ("<(a &/ <({you} * b) --> ^go>) =/> c>.", "another's operation"),
        ("a.\nquit", "should end"),
        ("a" + " " * 5000 + ".", "5,002 characters"),
    ],
)
def test_what_ona_would_die_on_or_misread_is_refused_with_its_cause(text, cause):
    with pytest.raises(NarseseError, match=re.escape(cause)):
        parse(text)


def test_an_error_points_at_the_fault():
    with pytest.raises(NarseseError) as error:
        parse("<{key} --> [reached]) =/> GOT_KEY>.", "background[2]")
    assert str(error.value).splitlines() == [
        """background[2] has ')' where ">" should close the statement:""",
        "    <{key} --> [reached]) =/> GOT_KEY>.",
        "                        ^",
    ]


def test_a_term_is_its_text_and_keeps_its_structure_when_copied():
    term = parse_term("<(*,a,b)-->[c]>")
    for one in (term, copy.deepcopy(term), pickle.loads(pickle.dumps(term))):
        assert one in {"<(a * b) --> [c]>"}
        assert (one.connector, one.parts[0].parts[1]) == ("-->", "b")
        assert isinstance(one.parts[0].parts[1], Atom)


def test_substitution_and_matching_go_by_whole_subterms():
    term = parse_term("({key} &/ <{keys} --> key>)")
    assert substitute(term, {parse_term("{key}"): Atom("tool")}) == "(tool &/ <{keys} --> key>)"
    assert matches(parse_term("($x &/ <{$y} --> key>)"), term)
    assert not matches(parse_term("($x &/ <[$y] --> key>)"), term)
    assert not matches(parse_term("($x &/ <{$y} --> keys>)"), term)


NAMES = st.lists(st.one_of(st.text(), st.text("ab._ -", max_size=3), st.just("a" * 40)), min_size=1, max_size=3)


@given(NAMES, NAMES)
def test_names_of_any_spelling_become_safe_and_distinct_atoms(some, others):
    assert parse_term(atom(*some)) == Atom(atom(*some))
    assert (atom(*some) == atom(*others)) == (some == others)


WORDS = st.sampled_from(["a", "b", "A", "SELF", "10", "x.y-z", "w" * 31, "$x", "$y", "#x", "?q", "^left", "^up"])
JOINS = st.sampled_from(
    [*COPULAS, "=/>", "&/", "&/", "&&", "&|", "||", "*", "&", "|", "-", "~", "/1", "/2", "\\1", "\\2"]
)


@st.composite
def terms(draw, depth=0):
    if draw(st.integers(0, 6)) <= depth:
        return draw(WORDS)
    first, second, join = draw(terms(depth + 1)), draw(terms(depth + 2)), draw(JOINS)
    unary = draw(st.sampled_from(["!", "--", "*", "+", "="]))
    binary = [f"({first} {join} {second})", f"<{second} {join} {first}>", f"({join},{first},{second})"]
    return draw(st.sampled_from([*binary * 2, f"({unary} {first})", f"{{{first} {second}}}", f"[{first}]"]))


ENDS = st.sampled_from([".", ". :|:", "! :|:", "?", "? :/:", ". {0.25 0.5}", "! :|: {0 0.999999}", ". :|: %1;0.01%"])


def meaning(term):
    """Less the names of variables, and the repeats and unions of sets that ONA writes more briefly."""
    if isinstance(term, Atom):
        return term
    connector, parts = term.connector, tuple(map(meaning, term.parts))
    if connector in ("&", "|", "&&", "||") and parts[0] == parts[1]:
        return parts[0]
    bracket = {"|": "{", "&": "["}.get(connector)
    if bracket and all(isinstance(part, Compound) and part.connector == bracket for part in parts):
        return Compound(bracket, tuple(dict.fromkeys(parts[0].parts + parts[1].parts)))
    return Compound(connector, tuple(dict.fromkeys(parts)) if connector in "{[" else parts)


def canonical(term):
    variables = list(dict.fromkeys(str(part) for part in subterms(term) if is_variable(part)))
    return re.sub(r"[$#?]\w+", lambda found: f"{found[0][0]}{variables.index(found[0])}", str(meaning(term)))


def test_whatever_the_parser_accepts_ona_echoes_with_the_same_meaning_and_survives(shared_ona):
    ona, accepted = shared_ona(), []
    ona.exchange("*volume=0\n*motorbabbling=0\n")

    @settings(max_examples=400)
    @given(terms(), ENDS, st.none() | st.integers(0, 60))
    def check(term, end, dropped):
        text = term + end
        try:
            sentence = parse(text if dropped is None else text[:dropped] + text[dropped + 1 :])
        except NarseseError:
            assume(False)
        accepted.append(sentence)
        assert parse(str(sentence)) == sentence
        printed = ona.exchange(f"*currenttime={len(accepted) * 100}\n{sentence}\n")
        echo = re.match(
            r"Input: (?:dt=\S+ )?(.+?)([.!?])(?: (:.:))?(?: (?:occ|Pri).*=(\S+), confidence=(\S+))?\n", printed
        )
        assert echo, printed
        assert (canonical(parse_term(echo[1])), echo[2]) == (canonical(sentence.term), sentence.punctuation)
        assert echo[3] == sentence.tense
        if echo[4]:
            assert (float(echo[4]), float(echo[5])) == (sentence.truth or (1, 0.9))

    check()
    assert len(accepted) >= 300
