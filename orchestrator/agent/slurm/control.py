"""On the login node: see how a Slurm run stands, and stop, restart or signal its processes."""

import time
from contextlib import suppress
from typing import Dict, List, Optional, Tuple

from orchestrator.agent import store, vitals
from orchestrator.agent.log_file import LogFile
from orchestrator.agent.session import Part, Session
from orchestrator.agent.slurm.client import Client
from orchestrator.agent.slurm.ledger import Ledger, Submission
from orchestrator.agent.slurm.review import Review
from orchestrator.core import diagnosis, slurm_rules
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.folders import Folders
from orchestrator.core.messages import Manner
from orchestrator.core.report import Report, State, Vitals
from orchestrator.core.slurm_group import Seat
from orchestrator.core.slurm_queue import Queued
from orchestrator.core.slurm_rules import Evidence, Order
from orchestrator.core.value import dataclass, field, replace

_LISTING_LASTS = 10.0
_TAIL = 16_000
_TO_OBEY = 8.0  # seconds beyond the grace, after which Slurm is asked to end a job
_SLURM_KILLS_WITHIN = 45.0  # its KillWait is 30 s unless the site has changed it


@dataclass(frozen=True)
class Sighting:
    report: Report
    seat: Optional[Seat]
    job: Optional[Queued]


@dataclass(frozen=True)
class Survey:
    plan: Optional[bytes]
    sightings: List[Sighting] = field(default_factory=list)
    vitals: Dict[str, Vitals] = field(default_factory=dict)
    is_live: bool = False
    error: str = ""  # why Slurm could not be asked


@dataclass(frozen=True)
class Stopped:
    processes: List[str]
    survivors: List[str]
    error: str = ""
    unstarted: List[str] = field(default_factory=list)


class Listing(Part):
    """Spares the controller when a desk watches a run in which nothing happens."""

    jobs: Optional[List[Queued]] = None
    seats: object = None
    taken_at = 0.0


def survey(session: Session, run: str, may_act: bool) -> Survey:
    """If `may_act`, this also stops what a job that vanished has left without a purpose."""
    folders = session.folders(run)
    text = store.read(folders.plan)
    if text is None:
        return Survey(None)
    ledger, submission, client = _open(session, run)
    error, jobs = "", None
    is_submitting = ledger.is_being_submitted(submission)
    if not is_submitting:
        try:
            jobs = _recent_jobs(session.part(Listing), ledger, submission, client)
        except OrchestratorError as refusal:
            error = refusal.message
    review = Review(ledger, submission.batches, jobs)
    known = review.evidence()
    if may_act and review.live:
        with suppress(OSError):  # a full disk is no reason to show nothing
            known = known if ledger.plan.job.is_sweep else review.settle(None)
        if review.dequeue(client, known):
            session.part(Listing).jobs = None
    latest = {each.name: each for each in [*_earlier(ledger), *known]}
    sightings = [Sighting(_verdict(folders, e), e.seat, e.job) for e in latest.values()]
    measured = vitals.measure(folders, [each.report for each in sightings], {}, False)
    return Survey(text, sightings, measured, is_submitting or bool(review.live), error)


def kill(session: Session, run: str, names: Optional[List[str]], manner: Manner) -> Stopped:
    ledger, submission, client = _open(session, run)
    session.part(Listing).jobs = None
    order = Order(names, manner)
    try:
        review = Review(ledger, submission.batches, client.jobs())
    except OrchestratorError as refusal:
        ledger.post(order)
        return Stopped([], [], f"{refusal.message}; its jobs are told to stop, but unchecked")
    known = [each for each in review.evidence() if order.covers(each.name)]
    running = [each.name for each in known if _runs(each)]
    unstarted = [e.name for e in known if slurm_rules.verdict(e).state is State.PENDING]
    grace = ledger.plan.job.grace if manner.grace is None else manner.grace
    cancel_at = time.monotonic() + grace * (manner.signal != "SIGKILL") + _TO_OBEY
    try:
        if running or unstarted:
            ledger.post(replace(order, spared=slurm_rules.unrecorded(known)))
    except OSError:  # the disk is full, so Slurm's own TERM and KILL must do
        if names is not None:
            raise
        cancel_at = 0
    give_up_at, pause = max(cancel_at, time.monotonic()) + _SLURM_KILLS_WITHIN, 0.3
    while True:
        known = review.evidence() if ledger.plan.job.is_sweep or not names else review.settle(None)
        review.dequeue(client, known)
        chosen = [each for each in known if order.covers(each.name)]
        shared = {each.job for each in known if not order.covers(each.name)}
        jobs = list(
            {e.job: None for e in chosen if e.job and not e.is_gone and e.job not in shared}
        )
        left = [f"job {job.id} ({job.state})" for job in jobs]
        left += [e.name for e in chosen if e.job in shared and _runs(e)]
        if not left or time.monotonic() > give_up_at:
            return Stopped(running, left, unstarted=unstarted)
        if time.monotonic() > cancel_at:
            client.cancel(jobs, review.live)
            cancel_at = float("inf")
        time.sleep(pause)
        pause = min(2, pause * 1.3)
        review = Review(ledger, submission.batches, client.jobs())


def steer(session: Session, run: str, order: Order) -> List[str]:
    """Restart or signal. Returns the processes that will hear of it."""
    ledger, submission, client = _open(session, run)
    known = Review(ledger, submission.batches, client.jobs()).evidence()
    chosen = [each for each in known if order.covers(each.name)]
    # A keeper stays for as long as any process of its job goes on.
    held = {each.job for each in known if not slurm_rules.verdict(each).state.has_ended}
    gone = [each.name for each in chosen if each.job not in held or each.stop]
    if order.restart and gone:
        raise OrchestratorError(
            f"{', '.join(gone)} cannot start again: under Slurm, what has ended has lost its place",
            f"Once the run has ended, `inv resume {run}` submits it again.",
        )
    ledger.post(order)
    return [each.name for each in chosen if _runs(each)]


def _open(session: Session, run: str) -> Tuple[Ledger, Submission, Client]:
    ledger = Ledger.of(session.folders(run))
    submission = ledger.submission()
    return ledger, submission, Client.recalled(session, submission.variables, submission.cluster)


def _verdict(folders: Folders, known: Evidence) -> Report:
    """With the last lines of a process that Slurm ended, which its wrapper took for a kill."""
    report = slurm_rules.verdict(known)
    if report.state.is_failure and report.pid and not report.excerpt:
        with suppress(OSError):
            last_lines = LogFile(folders.log(known.name)).tail(_TAIL)
            return replace(report, excerpt=diagnosis.excerpt(last_lines))
    return report


def _runs(known: Evidence) -> bool:
    return slurm_rules.verdict(known).state is State.RUNNING


def _recent_jobs(
    listing: Listing, ledger: Ledger, submission: Submission, client: Client
) -> List[Queued]:
    seats = [each.seat for each in Review(ledger, submission.batches, None).evidence()]
    is_ending = all(seat is None or seat.is_over for seat in seats) and any(seats)
    is_stale = time.monotonic() - listing.taken_at > _LISTING_LASTS
    if listing.jobs is None or is_stale or is_ending or listing.seats != (ledger.folder, seats):
        listing.jobs, listing.taken_at = client.jobs(), time.monotonic()
        listing.seats = (ledger.folder, seats)
    return listing.jobs


def _earlier(ledger: Ledger) -> List[Evidence]:
    """The trials that a resume did not submit again, the oldest submission first."""
    found: List[Evidence] = []
    for resumes in range(ledger.plan.resumes if ledger.plan.job.is_sweep else 0):
        old = Ledger(ledger.plan, resumes)
        found += Review(old, old.submission().batches, []).evidence()
    return found
