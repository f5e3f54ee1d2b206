"""Staff's action on kept traffic."""

from draftline.core.staff_actions import Action, Field, Kind

START_TUNING = Action(
    "NewTuning",
    "traffic.add_tuning",
    "draftline.traffic.tunings.start",
    (
        Field(
            "minutes", Kind.NUMBER, "Minutes", "For training: 15 by default. Judging takes a few more.", suggested=15
        ),
        Field("max_tokens", Kind.WHOLE, "Longest answer to learn from", "In tokens: 128 by default.", suggested=128),
        Field("target", Kind.TEXT, "Target", "A Hub id or a folder. Empty: the served model.", clearable=True),
        Field(
            "own_drafter",
            Kind.TEXT,
            "The workers' drafter",
            "A Hub id, a folder or none. Empty: the pool's.",
            clearable=True,
        ),
    ),
)
