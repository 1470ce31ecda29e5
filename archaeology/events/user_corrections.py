"""The `user_corrections` table: the messages in which the user rejects or corrects the assistant."""

from duckdb import DuckDBPyConnection

from archaeology.events.correction_signals import build_signal_query
from archaeology.events.models import WorkTable

# A logistic model, which `benchmarks/corrections.py` fits. The order of `WEIGHTS` is that of `signals`.
INTERCEPT = -3.31
MIN_SCORE = 0.14
WEIGHTS = {
    "reports_persistence": 3.25,
    "restates_intent": 2.72,
    "reply_apologizes": 2.71,
    "opens_with_objection": 2.68,
    "reply_concedes": 2.21,
    "blames_assistant": 2.18,
    "says_wrong": 1.98,
    "prohibits": 1.97,
    "substitutes": 1.82,
    "asks_to_undo": 1.69,
    "exasperated": 1.67,
    "challenges": 1.63,
    "reasoning_concedes": 1.49,
    "reports_defect": 1.39,
    "negates": 1.26,
    "reasoning_reports": 0.96,
    "contrasts": 0.76,
    "edited_again": 0.72,
    "asks_to_revise": 0.61,
    "reply_reports_persistence": 0.52,
    "rejected_plan": 0.51,
    "after_interruption": 0.48,
    "reply_acknowledges": 0.4,
    "reply_credits": 0.38,
    "reply_revises": 0.34,
    "queued": 0.27,
    "reverted": 0.15,
    "after_refusal": 0.02,
    "refusal_feedback": -0.14,
    "rewound": -0.23,
    "repeats_request": -0.24,
    "reports_success": -0.3,
    "after_edit": -0.38,
    "answers_question": -0.49,
    "approves": -0.78,
    "reply_answers": -0.81,
    "runs_command": -0.83,
    "has_outline": -0.85,
    "short_message": -0.89,
    "adds_request": -0.97,
    "asks_question": -1.35,
    "reasoning_sees_request": -1.5,
}
# The log itself records the rejection, so the message is a correction at any score and in any language.
SUFFICIENT_SIGNALS = ("refusal_feedback", "reverted")


def _build_query(_connection: DuckDBPyConnection) -> str:
    logit = " + ".join(f"{weight} * {name}::double" for name, weight in WEIGHTS.items())
    names = ", ".join(f"if({name}, '{name}', null)" for name in WEIGHTS)
    return f"""
        select session_id, uri, timestamp, seq, text, 1 / (1 + exp(-({INTERCEPT} + {logit}))) as score,
            corrected_uri, concat_ws(', ', {names}) as signals
        from ({build_signal_query()}) where score >= {MIN_SCORE} or {" or ".join(SUFFICIENT_SIGNALS)}
    """


TABLE = WorkTable(3, _build_query)
