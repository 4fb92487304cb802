"""The policy's settings and decisions."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from checkrein import SetupError
from checkrein._base.options import Options
from checkrein.preflight import CHECK_NAMES, PreflightPolicy
from tests.preflight.samples import WORKING, observed

BLOCKING, OTHERS = CHECK_NAMES[:2], CHECK_NAMES[2:]
LOOSEST = PreflightPolicy(required_proven=[], tolerated_unknowns=CHECK_NAMES, allow_caution=True)


class Gate(Options):
    policy: PreflightPolicy = WORKING


def test_the_default_requires_the_two_blocking_checks_and_tolerates_nothing():
    policy = PreflightPolicy()
    assert (policy.required_proven, policy.tolerated_unknowns, policy.allow_caution) == (set(BLOCKING), set(), False)
    assert policy.decide(observed()).allowed


@pytest.mark.parametrize("status", ["failed", "unknown"])
@pytest.mark.parametrize("name", CHECK_NAMES)
def test_the_default_denies_any_check_that_is_not_proven(name, status):
    decision = PreflightPolicy().decide(observed(**{name: status}))
    assert (bool(decision), [reason.check for reason in decision.reasons]) == (False, [name])


def test_tolerating_one_unknown_keeps_the_required_checks_and_denies_other_unknowns():
    policy = PreflightPolicy(tolerated_unknowns={"independent_evidence"})
    assert [name for name in CHECK_NAMES if policy.decide(observed(**{name: "unknown"}))] == ["independent_evidence"]
    assert not policy.decide(observed(independent_evidence="failed"))


def test_a_tolerated_handshake_passes_and_stays_unknown_in_the_evidence():
    names = ("protocol_handshake", "payment_claim_holds", "independent_evidence")
    observation = observed(**dict.fromkeys(names, "unknown"))
    assert PreflightPolicy(required_proven={"endpoint_reachable"}, tolerated_unknowns=names).decide(observation)
    assert (observation.verdict, observation.unknowns) == ("no_failed_checks", names)


def test_a_required_check_cannot_be_tolerated_away():
    policy = PreflightPolicy(tolerated_unknowns={"protocol_handshake"})
    assert str(policy.decide(observed(protocol_handshake="unknown"))) == (
        "denied: protocol_handshake is unknown (to accept that, remove protocol_handshake from required_proven)"
    )


def test_allowing_caution_accepts_only_failures_that_do_not_block():
    assert [name for name in CHECK_NAMES if LOOSEST.decide(observed(**{name: "failed"}))] == list(OTHERS)


@pytest.mark.parametrize(
    "observation", [observed("invalid"), observed("unavailable"), observed(protocol_handshake=None)]
)
def test_no_policy_accepts_a_missing_observation_or_check(observation):
    assert [reason.setting for reason in LOOSEST.decide(observation).reasons] == [None]


def test_the_working_preset_takes_four_unknowns_and_no_failure():
    assert WORKING.decide(observed(**dict.fromkeys(OTHERS, "unknown")))
    assert not any(WORKING.decide(observed(**{name: "unknown"})) for name in BLOCKING)
    assert not any(WORKING.decide(observed(**{name: "failed"})) for name in CHECK_NAMES)


def test_a_policy_cannot_be_changed_even_through_the_set_that_built_it():
    names = {"independent_evidence"}
    policy = PreflightPolicy(tolerated_unknowns=names)
    names.add("agent_card_signed")
    with pytest.raises(ValidationError, match="frozen"):
        policy.allow_caution = True
    assert policy.tolerated_unknowns == {"independent_evidence"}


def test_a_policy_is_a_nested_setting_with_a_stable_plain_form():
    gate = Gate(policy={"tolerated_unknowns": "agent_card_signed"})
    assert gate.model_dump(mode="json")["policy"] == {
        "required_proven": list(BLOCKING),
        "tolerated_unknowns": ["agent_card_signed"],
        "allow_caution": False,
    }
    assert Gate.model_validate_json(gate.model_dump_json()) == gate
    assert "independent_evidence" in str(Gate.model_json_schema())


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"tolerated_unknowns": ["agent_card_singed"]}, "tolerated_unknowns.0.*Did you mean 'agent_card_signed'"),
        ({"required_proven": ["handshake"]}, "required_proven.0.*Did you mean 'protocol_handshake'"),
        ({"allow_cuation": True}, "policy.allow_cuation"),
        ({"allow_caution": "no"}, "policy.allow_caution.*boolean"),
    ],
)
def test_a_wrong_setting_is_named(policy, words):
    with pytest.raises(SetupError, match=words):
        Gate(policy=policy)


NAMES = st.frozensets(st.sampled_from(CHECK_NAMES))
POLICIES = st.builds(PreflightPolicy, required_proven=NAMES, tolerated_unknowns=NAMES, allow_caution=st.booleans())
STATUSES = st.fixed_dictionaries(dict.fromkeys(CHECK_NAMES, st.sampled_from(["proven", "proven", "unknown", "failed"])))


@given(POLICIES, STATUSES)
def test_an_endpoint_is_allowed_exactly_when_every_rule_holds(policy, statuses):
    observation = observed(**statuses)
    verdicts = ["no_failed_checks", *["delegate_with_caution"] * policy.allow_caution]
    assert policy.decide(observation).allowed == (
        observation.verdict in verdicts
        and all(statuses[name] == "proven" for name in policy.required_proven)
        and policy.tolerated_unknowns.issuperset(observation.unknowns)
    )


@given(POLICIES, STATUSES)
def test_making_the_changes_that_a_denial_names_lifts_all_that_can_be_lifted(policy, statuses):
    observation = observed(**statuses)
    advice = str(policy.decide(observation))
    changed = PreflightPolicy(
        required_proven=policy.required_proven - set(re.findall(r"remove (\w+) from required_proven", advice)),
        tolerated_unknowns=policy.tolerated_unknowns | set(re.findall(r"add (\w+) to tolerated_unknowns", advice)),
        allow_caution=policy.allow_caution or "set allow_caution to true" in advice,
    )
    assert changed.decide(observation) == LOOSEST.decide(observation)


def test_the_policy_loads_no_http_or_signing_library_and_nothing_else_of_ours():
    code = "import sys, checkrein.preflight as p; p.PreflightPolicy.working_endpoint(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"httpx2", "jwt", "cryptography", "rfc8785"} & set(loaded)
    assert {name.split(".")[1] for name in loaded if name.startswith("checkrein.")} == {"preflight"}
