"""Words and markup whose presence in a passage is a signal. Their weights are fitted.

Cues are bits of a plain integer, because `enum.Flag` arithmetic would cost more than the matching.
"""

import re
import string
from collections import defaultdict
from functools import cache
from itertools import pairwise

CONFIG_FILE_PATTERN = (
    r"(?:\.(?:ya?ml|toml|ini|cfg|conf|cnf|env(?:\.\w+)?|properties|tf|tfvars|jsonc?|plist|service)"
    r"|\.config\.[cm]?[jt]s|\.\w+rc|Dockerfile|Caddyfile|[./](?:git|editor)?config)\b"
)
# Whole words, and pairs of words joined by an underscore. CJK phrases match anywhere.
_PHRASES = {
    "problem": """error errors exception traceback panic fail fails failed failing failure
        failures crash crashes crashed crashing broken broke breaks bug bugs flaky hang
        hangs hanging timeout times_out timed_out stuck leak leaks wrong missing invalid
        stale blank incorrect incorrectly regression denied refused unable cannot slow
        dies killed deadlock expired not_found not_working doesn't_work stopped_working
        no_such erro erros falha falhou falla fehler ошибка 错误 錯誤 失败 失敗 报错 報錯 エラー 落ち ずれ
        오류 에러 실패""",
    "diagnosis": """root_cause caused_by cause culprit issue_is issue_was problem_is problem_was
        bug_is bug_was error_is failure_is the_issue the_problem the_bug found_it
        turns_out turned_out that's_why is_why explains the_reason comes_from stems
        happens_because fails_because diagnosis causa problema ursache причина 原因 根因 問題は
        問題が 问题是 问题在 問題是 원인 문제는""",
    "explanation": """because due_to causes caused causing doesn't didn't wasn't weren't isn't
        don't does_not did_not was_missing was_still was_being is_not means results_in
        resulting silently only never which so but porque estava pois weil ため ので ていない
        ていた 导致 導致 때문""",
    "fix": """fix fixed fixes fixing solution workaround remedy solve solved solves resolve
        resolved resolves corrigido corrigir correção solução solución resolvido behoben
        исправлено 修复 修復 修正 解决 解決 対応 수정 해결""",
    "change": """changed added removed replaced replacing updated switched moved renamed wrapped
        pinned bumped raised increased lowered reduced disabled enabled dropped upgraded
        downgraded patched rewrote no_longer now_uses now_returns adicionado adicionei
        removido removi substituído alterado agora 変更 追加 削除 改成 改為
        改为 改用 新增 移除 변경 추가 제거""",
    "advice": """set add change use replace remove increase raise lower reduce pin install upgrade downgrade
        switch wrap move delete disable enable bump update put cap clear restart run try""",
    "choice": """decided decide decision chose choose chosen settled opted picked pick agreed
        go_with going_with went_with stick_with sticking stay_with staying let's_use
        let's_keep we'll_use will_use i'd_use verdict i_recommend recommendation
        on_purpose by_design in_favor decidimos decisão decidido escolha escolhemos
        vamos entschieden решили 决定 決定 采用 採用 にします にしま 方針 결정 채택 하기로""",
    "preference": """deliberate deliberately intentional intentionally recommend recommended
        prefer preferred i'd better best simpler cleaner simplest safer makes_sense
        right_call we_should should_we let's keep keeping kept worth you're_right
        good_point good_call agree recomendo melhor mejor 推奨 おすすめ 建议 建議 推荐 推薦 추천 권장""",
    "reason": """because since so_that rationale reason reasons why to_avoid to_prevent to_keep
        to_ensure avoids prevents otherwise that_way this_way this_keeps this_ensures
        this_allows given_that would tradeoff trade benefit benefits consistent
        redundant unnecessary no_need porque motivo evitar потому чтобы 因为 因為 避免 理由 ため
        防ぐ 防止 이유 위해""",
    "options": """option options approaches alternative alternatives alternatively candidates vs
        versus either or considered between pros cons we_could opção opções opción 選択肢
        方案 옵션 방법""",
    "contrast": """instead rather_than opposed em_vez ao_invés en_lugar statt вместо 而不是 ではなく
        代わり 대신 아니라""",
    "attempt": """tried try trying attempt attempted attempts experiment experimented
        first_approach previous_approach original_approach tentei tentamos 試し 尝试 嘗試 시도""",
    "failed_attempt": """didn't_work doesn't_work won't_work not_work wouldn't_work didn't_help
        doesn't_help not_help didn't_fix not_enough worse slower no_effect no_difference
        no_improvement no_luck backfired dead_end não_funcionou 効果 だめ ダメ 没用 沒用""",
    "rollback": """revert reverted reverting rollback roll_back rolled_back backed_out abandon
        abandoned give_up gave_up scrap scrapped ruled_out undo rejected back_to
        different_approach another_approach wrong_approach drop_it ditch reverter
        revertido откат 元に戻 戻し やめ 取り消 撤销 撤銷 還原 回滚 되돌 롤백""",
    "lesson": """lesson lessons takeaway learned learnt next_time in_future so_never so_don't
        so_avoid lição 教訓 교훈""",
    "limitation": """unsupported incompatible limitation ignores can't doesn't_support
        not_support not_supported doesn't_allow doesn't_handle only_works only_supports
        非対応 できない できません 不支持 不支援 無法 无法 지원하지""",
    "success": """works worked working passes passed passing pass green fixed_it did_it is_gone
        went_away stable verified confirmed funcionou funciona funktioniert 可以了 好了 成功
        直りました 動きました できました 해결됐""",
    "persistence": """still again persists same_error same_problem same_issue not_fixed is_back
        came_back ainda continua sigue 还是 還是 仍然 まだ 여전히 아직""",
    "checks": """test tests spec specs lint linter eslint typecheck compile compiles compilation
        build builds warning warnings mypy pytest ci testes テスト ビルド 测试 測試 테스트""",
    "background": """context background motivation goal overview contexto 背景 배경""",
    "setting": """config configs configuration configure configured setting settings env
        environment_variable secrets workflow configuração 設定 设置 配置 설정""",
    "how_to": """command commands one-liner how_do how_can how_to how_would how_should i_run
        terminal comando como_rodar como_gerar コマンド 手順 方法 命令 指令 명령""",
    "narration": """let_me now_i now_let's i'll i_will i_need i'm want_me would_you here's vou
        voy_a 確認します 調査します 実行します 見てみ 让我 讓我 하겠습니다""",
    "hedge": """if might may maybe perhaps could should hopefully whether unless likely probably
        talvez かも 可能""",
    "approval": """yes yep yeah ok okay sure go_ahead do_it let's_do sounds_good agreed proceed
        please_do sim pode sí はい お願い それで 可以 좋아""",
    "retraction": """actually wait the_real the_actual was_wrong my_mistake my_earlier
        you're_right red_herring second_thought correction na_verdade 実は 本当の 間違 真正的 其实
        其實 실제 사실""",
    "why": """why what_caused what_made what_broke por_que por_quê por_qué warum почему なぜ どうして
        理由 为什么 為什麼 왜""",
    "why_not": """why_not why_didn't why_don't why_wasn't why_isn't why_can't why_aren't
        why_couldn't we_try we_drop we_abandon give_up não なかった やめた 見送 沒有 没有 않은""",
    "where": """where which_setting which_option which_variable which_flag which_file onde dónde
        どこ 哪里 哪裡 어디""",
    "config_file": "yaml yml toml ini cfg conf env properties tfvars json plist dockerfile",
    "consequence": """consequence consequences trade tradeoff tradeoffs downside downsides
        drawback drawbacks caveat caveats side_effect this_means consequência desvantagem
        トレードオフ デメリット 代价 代價 缺点 缺點 단점""",
    "follow_up": """follow_up still_to next_step next_steps not_yet left_to pendente
        próximos_passos 残課題 今後 后续 後續 待办 후속""",
    "reversal": """reverses supersedes reverted reverting rolled_back backed_out switched_back revertido
        元に戻し 撤回 回滚 되돌렸""",
}
_MARKUP_NAMES = "question inline_code inline_command bold arrow heading list_item table_row lead_in flag"
CUES = {name: 1 << bit for bit, name in enumerate([*_PHRASES, *_MARKUP_NAMES.split()])}


@cache
def get_cue_mask(names: str) -> int:
    """Return the bit set of the space-separated cue `names`."""
    return sum(CUES[name] for name in names.split())


def _index_phrases() -> dict[str | tuple[str, ...], int]:
    cues: dict[str | tuple[str, ...], int] = defaultdict(int)
    for name, phrases in _PHRASES.items():
        for phrase in phrases.split():
            cues[tuple(phrase.split("_")) if "_" in phrase else phrase] |= CUES[name]
    return dict(cues)


_CUES_BY_PHRASE = _index_phrases()
_PHRASE_SET = frozenset(_CUES_BY_PHRASE)
_CJK_PHRASE = re.compile(
    "|".join(phrase for phrase in _CUES_BY_PHRASE if isinstance(phrase, str) and phrase >= "\u3040")
)
_SEPARATORS = string.punctuation.replace("_", "").replace("'", "").encode()
_SEPARATORS_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_CUES_BY_OPENING = {"#": CUES["heading"], "|": CUES["table_row"]}
_CUES_BY_ENDING = dict.fromkeys("?？", CUES["question"]) | dict.fromkeys(":：", CUES["lead_in"])
_INLINE_COMMAND = re.compile(r"`(?<![^\s(*]`)[a-z./][\w./-]+ [^`=]*`")
_FLAG = re.compile(" --?[a-z]")


def split_cue_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, with their apostrophes and underscores."""
    return (
        text.lower()
        .replace("’", "'")
        .encode(errors="replace")
        .translate(_SEPARATORS_TO_SPACES)
        .decode()
        .split()
    )


def match_cues(text: str, words: list[str]) -> int:
    """Return the bit set of the cues in `text`, whose `split_cue_words` are `words`."""
    phrases = [*_PHRASE_SET.intersection(words), *_PHRASE_SET.intersection(pairwise(words))]
    if not text.isascii():
        phrases += _CJK_PHRASE.findall(text)
    cues = _CUES_BY_ENDING.get(text.rstrip("* \n")[-1:], 0) | _CUES_BY_OPENING.get(text[:1], 0)
    if text.startswith(("- ", "* ", "• ")) or (text[:1].isdigit() and ". " in text[:4]):
        cues |= CUES["list_item"]
    if "`" in text:
        cues |= CUES["inline_code"] | (CUES["inline_command"] if _INLINE_COMMAND.search(text) else 0)
    if "**" in text:
        cues |= CUES["bold"]
    if "→" in text or "->" in text:
        cues |= CUES["arrow"]
    if " -" in text and _FLAG.search(text):
        cues |= CUES["flag"]
    for phrase in phrases:
        cues |= _CUES_BY_PHRASE[phrase]
    return cues
