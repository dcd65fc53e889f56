"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "interactions",
        sa.Column("id", Key, primary_key=True),
        sa.Column("user", sa.Text),
        sa.Column("created_at", sa.BigInteger),
        sa.Column("use_case", sa.Text),
        sa.Column("session", sa.Text),
        sa.Column("labels", sa.Text),
        sa.Column("endpoint", sa.Text),
        sa.Column("upstream", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("requested_model", sa.Text),
        sa.Column("stream", sa.Boolean),
        sa.Column("status", sa.Integer),
        sa.Column("outcome", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("finish_reason", sa.Text),
        sa.Column("latency_ms", sa.Double),
        sa.Column("first_token_ms", sa.Double),
        sa.Column("input_tokens", sa.BigInteger),
        sa.Column("output_tokens", sa.BigInteger),
        sa.Column("cached_tokens", sa.BigInteger),
        sa.Column("reasoning_tokens", sa.BigInteger),
        sa.Column("reply_tokens", sa.BigInteger),
        sa.Column("tokens_estimated", sa.Boolean),
        sa.Column("service_tier", sa.Text),
        sa.Column("cost_usd", sa.Double),
        sa.Column("words", sa.BigInteger),
        sa.Column("characters", sa.BigInteger),
        sa.Column("response_id", sa.Text),
        sa.Column("previous_response_id", sa.Text),
        sa.Column("run_id", Key),
        sa.Column("origin_id", Key),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "interactions_by_model", "interactions", [sa.text("coalesce(model, requested_model)"), "id"]
    )
    _partial_index("interactions_by_origin", "interactions", ["origin_id"], "origin_id IS NOT NULL")
    _partial_index("interactions_by_outcome", "interactions", ["outcome", "id"], "outcome != 'ok'")
    _partial_index(
        "interactions_by_previous",
        "interactions",
        ["previous_response_id"],
        "previous_response_id IS NOT NULL",
    )
    _partial_index("interactions_by_response", "interactions", ["response_id"], "endpoint = 'responses'")
    _partial_index("interactions_by_run", "interactions", ["run_id"], "run_id IS NOT NULL")
    _partial_index("interactions_by_session", "interactions", ["session", "id"], "session IS NOT NULL")
    op.create_index("interactions_by_use_case", "interactions", ["use_case", "id"])
    _partial_index("interactions_by_user", "interactions", ["user", "id"], '"user" IS NOT NULL')
    op.create_table(
        "contents",
        sa.Column("interaction_id", Key, primary_key=True),
        sa.Column("content", sa.Text),
    )
    op.create_table(
        "labels",
        sa.Column("interaction_id", Key, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("labels_by_value", "labels", ["key", "value", "interaction_id"])
    op.create_table(
        "feedback",
        sa.Column("interaction_id", Key, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("created_at", sa.BigInteger),
        sa.Column("value", sa.Double),
        sa.Column("is_boolean", sa.Boolean),
        sa.Column("comment", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "results",
        sa.Column("interaction_id", Key, primary_key=True),
        sa.Column("evaluator", Key, primary_key=True),
        sa.Column("run_id", Key, primary_key=True),
        sa.Column("version", sa.Integer),
        sa.Column("probability", sa.Double),
        sa.Column("status", sa.Text),
        sa.Column("grade", sa.Text),
        sa.Column("score", sa.Double),
        sa.Column("reason", sa.Text),
        sa.Column("judge_model", sa.Text),
        sa.Column("judge_cost_usd", sa.Double),
        sa.Column("row", sa.BigInteger),
        sa.Column("model", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("judgements", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("results_by_evaluator", "results", ["evaluator", "run_id", "interaction_id"])
    _partial_index(
        "results_by_run", "results", ["run_id", "row", "interaction_id", "evaluator"], '"row" IS NOT NULL'
    )
    _partial_index("results_failed", "results", ["evaluator", "run_id", "interaction_id"], "grade = 'fail'")
    op.create_table(
        "reviews",
        sa.Column("interaction_id", Key, primary_key=True),
        sa.Column("evaluator", Key, primary_key=True),
        sa.Column("version", sa.Integer),
        sa.Column("judge_grade", sa.Text),
        sa.Column("drawn", sa.Boolean),
        sa.Column("grade", sa.Text),
        sa.Column("created_at", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "jobs",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("run_id", Key),
        sa.Column("lane", Key),
        sa.Column("interaction_id", Key),
        sa.Column("evaluator", Key),
        sa.Column("version", sa.Integer),
        sa.Column("probability", sa.Double),
        sa.Column("row", sa.BigInteger),
        sa.Column("model", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("failures", sa.Integer),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("lease", sa.Text),
    )
    _partial_index("jobs_by_interaction", "jobs", ["interaction_id"], "interaction_id IS NOT NULL")
    op.create_index("jobs_due", "jobs", ["run_id", "lane", "due_at"])
    op.create_table(
        "traffic_rollups",
        sa.Column("period", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("use_case", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("sums", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rating_rollups",
        sa.Column("period", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("use_case", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sums", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "score_rollups",
        sa.Column("run_id", Key, primary_key=True),
        sa.Column("period", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("use_case", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("evaluator", Key, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("sums", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "evaluators",
        sa.Column("id", Key, primary_key=True),
        sa.Column("definition", sa.Text),
        sa.Column("created_at", sa.BigInteger),
    )
    op.create_table(
        "versions",
        sa.Column("evaluator", Key, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("digest", sa.Text),
        sa.Column("type", sa.Text),
        sa.Column("definition", sa.Text),
        sa.Column("judge_model", sa.Text),
        sa.Column("created_at", sa.BigInteger),
    )
    op.create_index("versions_by_digest", "versions", ["evaluator", "digest"], unique=True)
    op.create_table(
        "datasets",
        sa.Column("id", Key, primary_key=True),
        sa.Column("name", sa.Text),
        sa.Column("created_at", sa.BigInteger),
        sa.Column("last_row", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "dataset_rows",
        sa.Column("dataset_id", Key, primary_key=True),
        sa.Column("row", sa.BigInteger, primary_key=True),
        sa.Column("origin_id", Key),
        sa.Column("user", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("record", sa.Text),
    )
    _partial_index("dataset_rows_by_origin", "dataset_rows", ["origin_id"], "origin_id IS NOT NULL")
    _partial_index("dataset_rows_by_user", "dataset_rows", ["user"], '"user" IS NOT NULL')
    op.create_table(
        "runs",
        sa.Column("id", Key, primary_key=True),
        sa.Column("dataset_id", Key),
        sa.Column("plan", sa.Text),
        sa.Column("status", sa.Text),
        sa.Column("total", sa.BigInteger),
        sa.Column("error", sa.Text),
        sa.Column("finished_at", sa.BigInteger),
        sa.Column("held_until", sa.BigInteger),
    )
    _partial_index("runs_unfinished", "runs", ["id"], "finished_at IS NULL")
    op.create_table(
        "spend",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("spent", sa.Double),
        sa.Column("reserved", sa.Double),
        sa.Column("reserved_until", sa.BigInteger),
        sa.Column("calls", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "meters",
        sa.Column("meter", sa.Text, primary_key=True),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("level", sa.Double),
        sa.Column("at", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "alerts",
        sa.Column("id", Key, primary_key=True),
        sa.Column("state", sa.Text),
    )
    op.create_table(
        "alert_events",
        sa.Column("id", Key, primary_key=True),
        sa.Column("alert_id", Key),
        sa.Column("title", sa.Text),
        sa.Column("firing", sa.Boolean),
        sa.Column("detail", sa.Text),
        sa.Column("interaction_ids", sa.Text),
        sa.Column("notify_at", sa.BigInteger),
    )
    op.create_index("alert_events_by_alert", "alert_events", ["alert_id", "id"])
    _partial_index("alert_events_unsent", "alert_events", ["notify_at"], "notify_at IS NOT NULL")
    op.create_table(
        "offsets",
        sa.Column("segment", Key, primary_key=True),
        sa.Column("position", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "erasures",
        sa.Column("id", Key, primary_key=True),
        sa.Column("digest", sa.Text),
        sqlite_with_rowid=False,
    )


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
