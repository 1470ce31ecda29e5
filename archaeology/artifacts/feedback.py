"""Recognizing a sentence that reports whether something worked. The patterns are RE2 syntax."""

from typing import NamedTuple

from archaeology.text.patterns import (
    FAILURE_PHRASES,
    NEGATION_SUFFIX,
    SENTENCE_START,
    SUCCESS_PHRASES,
    compile_re2,
    join_pattern_lines,
)


def _build_pattern(phrases: str, substrings: str = "") -> str:
    """Return a pattern for whole-word `phrases`, or for `substrings`: RE2's word boundary is ASCII."""
    return "|".join(filter(None, [rf"(?:^|\b)(?:{join_pattern_lines(phrases)})(?:\b|$| )", substrings]))


_SUCCESS = _build_pattern(
    rf"""{SUCCESS_PHRASES}
    |{SENTENCE_START}(?:(?:ok|yes|yep|great|perfect|thanks|nice)\W+)*(?:works|worked|fixed|solved|confirmed)""",
    "可以了|好了|成功了|直りました|直った|動きました|できました|うまくい"
    "|잘 (?:되|돼|됩)|해결(?:됐|되었)|funcionou|deu certo"
    "|(?:ya|agora) funciona|funktioniert jetzt|заработал",
)
# A new state, such as "it loads now", which is a success unless the sentence objects to it.
_NEW_STATE = _build_pattern(
    r"""(?:[a-z]{2,}[^\Ws]s|are|get|go|see) (?:\S+ ){0,4}now|now (?:\w+[^\Ws]s|it|i (?:can|get|see))
    |pass(?:es|ed)|green|(?:\w+s|is|are) (?:\w+ )?(?:fine|correctly)""",
    "(?:なり|通り)ました|이제 .*(?:요|니다)|jetzt|ahora (?:sí|ya)|agora (?:sim|est[áa])",
)
_OBJECTION = _build_pattern(
    r"""\w*errors?|fail\w*|crash\w*|broken?|wrong|missing|blank|but|only|too|not|\w+n't|instead|please|let's
    |can you|add|change|use|remove|make|update|commit|push|try|run"""
)
_FAILURE = _build_pattern(
    FAILURE_PHRASES,
    "[还還]是不|仍然|まだ.*(?:ない|ません)|変わ(?:らない|りません)|여전히|아직도"
    "|ainda (?:n[ãa]o|est[áa])|mesmo erro"
    "|sigue (?:sin|fall)|immer noch|вс[её] ещ[её]",
)
_VERIFICATION = _build_pattern(
    r"""verified|confirmed|reproduc\w+|regression test|now (?:\w+ )?(?:works|passes|pass|succeeds|green)
    |(?:works|working|passes|passing|pass) now|(?:fix|it|that) (?:works|worked)|is green|end[ -]to[ -]end""",
    "確認(?:でき|し)ました|確認済|验证|驗證|확인(?:했|됐)|verificad|confirmad",
)
_DOUBT = _build_pattern(
    rf"""if|might|may|maybe|perhaps|could|should|hopefully|once|until|whether|unless|when
    |make sure|ensure|verify|let me|i'll|i will
    |(?:\w+{NEGATION_SUFFIX}|not|nothing|never|unable to) (?:\w+ ){{0,2}}(?:work|fix|solv|resolv
    |pass|verif|confirm|green|gone|sure|reproduc)\w*""",
    r"[?？]\W*$",
)
_CONDITION = _build_pattern("if|in case|whether|unless|(?:should|will|would|can|could|may|might|must) still")
_BACK_REFERENCE = _build_pattern(
    rf"""(?:{SENTENCE_START}|[,.!—-] ?|but |and )(?:(?:that|this|it)(?:'s)? (?:\w+ )?(?:fixed|solved|resolved
    |did\w*|does\w*|work\w*|still|is|back|made)|still (?:broken|fail\w*|happening|the same|not working|no luck
    |(?:getting|seeing) (?:it|the))|works|worked|fixed)|same (?:error|problem|issue|failure|crash|result)
    |spoke too soon|no luck
    |(?:it|that|this|the (?:error|problem|issue|bug))(?:'s| is)? (?:still|back|came back)"""
)


class Feedback(NamedTuple):
    """What the sentence `text` reports."""

    text: str

    def _contains(self, pattern: str) -> bool:
        return bool(compile_re2(pattern).search(self.text.lower().replace("’", "'").replace("*", "")))

    @property
    def reports_success(self) -> bool:
        is_positive = self._contains(_SUCCESS) or (
            self._contains(_NEW_STATE) and not self._contains(_OBJECTION)
        )
        return is_positive and not self._contains(_FAILURE) and not self._contains(_DOUBT)

    @property
    def reports_failure(self) -> bool:
        return self._contains(_FAILURE) and not self._contains(_CONDITION)

    @property
    def reports_verification(self) -> bool:
        return (self._contains(_VERIFICATION) or self._contains(_SUCCESS)) and not self._contains(_DOUBT)

    @property
    def refers_back(self) -> bool:
        """Whether its subject is the latest change, as in "that fixed it"."""
        return self._contains(_BACK_REFERENCE)
