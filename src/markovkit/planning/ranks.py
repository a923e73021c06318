"""Put a question to all the ranks of an MPI communicator at once."""

from markovkit.errors import ModelError
from markovkit.models.objectives import Discounted, Horizon
from markovkit.planning.question import Question


def deal_out(question: Question) -> None:
    """Settle which states each rank works on, after checking that all ask the same."""
    model, settings = question.model, question.settings
    team, pairs = settings.team, model.pairs
    if team.is_alone:
        model.require_all_rows()
        return
    if not isinstance(question.objective, Discounted | Horizon):
        raise ModelError(
            "Only Discounted and Horizon are solved across ranks. Leave out communicator= (--mpi)."
        )
    if settings.method not in (None, "auto", "value_iteration"):
        raise ModelError(f"method={settings.method!r} does not work across ranks. Leave it out.")
    terms = [getattr(question.objective, name, None) for name in ("discount", "steps")]
    effort = settings.rtol, settings.atol, settings.method, settings.seconds is None
    asked = pairs.n_states, pairs.n_pairs, model.discount, question.minimize, *terms, *effort
    if len(set(team.gather([asked]))) > 1:
        raise ModelError("The ranks differ in their model or question. Give all of them the same.")
    if model.held is not None:
        runs = team.gather([model.held])
        if [0, *(run.stop for run in runs)] != [*(run.start for run in runs), pairs.n_states]:
            raise ModelError("The model was divided among other ranks. Use its own communicator.")
        team.hold(model.held)
    else:
        team.divide(pairs.work_before())
