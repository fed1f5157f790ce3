"""Delivery to several destinations, and the `jobs` commands, through a real `dermnode serve`.

The destinations are DCMTK's storescp, or scripted SCPs where they must fail.
"""

from collections import Counter
from contextlib import ExitStack

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, build_context, build_role, evt

from dicom_node.net.presentation_contexts import STORAGE_COMMITMENT
from tests.support.dicom_peers import run_scripted_pacs, run_storescp
from tests.support.node_process import HEADLESS_ROLES, NodeProcess
from tests.support.servers import wait_until
from tests.support.study_factories import write_photograph_study, write_stack_study

CAPTURE, SEG = uid.SecondaryCaptureImageStorage, uid.SegmentationStorage
SR, NOTE = uid.ComprehensiveSRStorage, uid.KeyObjectSelectionDocumentStorage
CONFOCAL, DERMOSCOPY = uid.ConfocalMicroscopyImageStorage, uid.DermoscopicPhotographyImageStorage
ALL_RESULTS = {CAPTURE: 2, SEG: 1, SR: 1}
TRANSFER_SYNTAX_OPTIONS = {
    "main": "+xa",
    "minimal": "+xa",
    "old": "+xi",
    "review": "+xa",
    "new": "+xa",
}


class MultiDestinationNode:
    """One node with several destinations, and a calling AE title for each route."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.peers = {
            name: stack.enter_context(run_storescp(directory / name, "-pm", "+B", "+uf", syntaxes))
            for name, syntaxes in TRANSFER_SYNTAX_OPTIONS.items()
        }
        self.peers["no_seg"], self.no_seg_events = stack.enter_context(
            run_scripted_pacs([CAPTURE, SR])
        )
        self.peers["aborting"], self.aborting_events = stack.enter_context(
            run_scripted_pacs([CAPTURE, NOTE], answer=self._abort_unless_note)
        )
        self.commitment_requests = []
        self.peers["committing"], self.committing_events = stack.enter_context(
            run_scripted_pacs(
                [SEG, SR, STORAGE_COMMITMENT],
                more=[(evt.EVT_N_ACTION, self._on_commitment_request)],
            )
        )
        self.destination_options = {
            "committing": {"objects": ["seg", "sr"], "reference": "originals", "commitment": True},
            "main": {},
            "minimal": {"objects": ["seg", "sr"], "reference": "originals"},
            "old": {},
            "review": {"paused": True},
            "no_seg": {},
            "aborting": {"objects": ["summary"]},
        }
        self.sender_destinations = {
            "ARCHIVE": ["main", "minimal"],
            "MAIN": ["main"],
            "DEVICE": ["main", "old"],
            **{name.upper(): [name] for name in ("review", "no_seg", "aborting", "committing")},
        }
        rules = [{"description": "*STUDY arm*", "destinations": ["minimal"]}]
        self.node = NodeProcess(
            directory / "node", HEADLESS_ROLES, rules=rules, **self.build_settings()
        )
        stack.enter_context(self.node)

    def _abort_unless_note(self, event):
        if event.request.AffectedSOPClassUID != NOTE:
            event.assoc.abort()
        return 0

    def _on_commitment_request(self, event):
        """Fails the first request for commitment."""
        self.commitment_requests.append(event.action_information)
        return 0x0110 if len(self.commitment_requests) == 1 else 0, None

    def send_commitment_report(self, request):
        """Open an association to the node and report `request` as the commitment result."""
        association = AE("COMMITTING").associate(
            *(self.node.peer.host, self.node.peer.port, [build_context(STORAGE_COMMITMENT)]),
            ae_title="DERMNODE",
            ext_neg=[build_role(STORAGE_COMMITMENT, scp_role=True)],
        )
        response, _ = association.send_n_event_report(
            request, 1, STORAGE_COMMITMENT, f"{STORAGE_COMMITMENT}.1"
        )
        association.release()
        assert response.Status == 0

    def build_settings(self):
        return {
            "destinations": [
                {"name": name, "address": str(self.peers[name]), **options}
                for name, options in self.destination_options.items()
            ],
            "senders": [
                {
                    "ae_title": ae_title,
                    "address": "127.0.0.1",
                    "device": ae_title == "DEVICE",
                    "destinations": destinations,
                }
                for ae_title, destinations in self.sender_destinations.items()
            ],
        }

    def send(self, sender, patient_id, write_study=write_photograph_study, **changes):
        """Send a study, and return its job once that has finished or is held."""
        self.node.send(write_study(self.directory / "sent", patient_id, **changes), calling=sender)
        return self.wait_for_job(
            patient_id, lambda job: job["state"] not in ("collecting", "queued", "running")
        )

    def wait_for_job(self, patient_id, condition):
        """Return the patient's latest job once `condition(job)` is true."""
        return self.node.wait_for_job(patient_id, condition, index=-1)

    def wait_until_settled(self, patient_id):
        def is_settled(job):
            states = {delivery["state"] for delivery in job["deliveries"]}
            return states and "pending" not in states

        return self.wait_for_job(patient_id, is_settled)

    def read_datasets(self, name, patient_id):
        """Return the patient's instances at a destination in order of arrival, with repeats."""
        paths = sorted((self.directory / name).iterdir(), key=lambda path: path.stat().st_mtime_ns)
        return [dataset for dataset in map(dcmread, paths) if dataset.PatientID == patient_id]

    def count_sop_classes(self, name, patient_id):
        return Counter(dataset.SOPClassUID for dataset in self.read_datasets(name, patient_id))

    def run_jobs_command(self, *arguments):
        return self.node.run("jobs", *arguments).stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        yield MultiDestinationNode(tmp_path_factory.mktemp("site"), stack)


def get_sop_uids(datasets):
    return {dataset.SOPInstanceUID for dataset in datasets}


def get_referenced_uids(dataset):
    return {
        element.value
        for element in dataset.iterall()
        if element.keyword == "ReferencedSOPInstanceUID"
    }


def test_delivery_several_destinations_applies_options_of_each(site):
    site.send("ARCHIVE", "A1")
    assert site.wait_until_settled("A1")["delivered_at"]
    assert site.count_sop_classes("main", "A1") == ALL_RESULTS
    assert site.count_sop_classes("minimal", "A1") == {SEG: 1, SR: 1}
    assert site.count_sop_classes("old", "A1") == {}
    copy, on_copy, *_ = site.read_datasets("main", "A1")
    on_original, _ = site.read_datasets("minimal", "A1")
    assert get_referenced_uids(on_copy) == {copy.SOPInstanceUID}
    assert get_referenced_uids(on_original) == get_referenced_uids(copy)


def test_delivery_matching_rule_overrides_sender_destinations(site):
    site.send("ARCHIVE", "A2", SeriesDescription="Study Arm B")
    assert {
        delivery["destination"] for delivery in site.wait_until_settled("A2")["deliveries"]
    } == {"minimal"}
    assert site.count_sop_classes("minimal", "A2") == {SEG: 1, SR: 1}


def test_delivery_device_sender_sends_originals_first_in_any_syntax(site):
    site.send("DEVICE", "D1", write_stack_study)
    assert site.wait_until_settled("D1")["delivery"] == "sent"
    main, old = site.read_datasets("main", "D1"), site.read_datasets("old", "D1")
    assert [dataset.SOPClassUID for dataset in main] == [CONFOCAL] * 24 + [CAPTURE] * 24 + [
        *(SEG, SR, CAPTURE)
    ]
    assert main[:24] == site.read_datasets("sent", "D1")
    assert {dataset.file_meta.TransferSyntaxUID for dataset in old} == {uid.ImplicitVRLittleEndian}
    for explicit, implicit in zip(main, old, strict=True):
        assert explicit.SOPInstanceUID == implicit.SOPInstanceUID
        if explicit.file_meta.TransferSyntaxUID.is_compressed:  # JPEG decoders round differently
            assert abs(explicit.pixel_array.astype(int) - implicit.pixel_array).mean() < 0.5
        elif explicit.SOPClassUID != SR:
            assert (explicit.pixel_array == implicit.pixel_array).all()


def test_delivery_held_job_sends_device_originals(site):
    generic = {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"}
    assert site.send("DEVICE", "D2", **generic)["state"] == "held"
    site.wait_until_settled("D2")
    assert site.count_sop_classes("main", "D2") == {uid.VLPhotographicImageStorage: 1}


def test_jobs_resend_device_sender_repeats_originals_and_results(site):
    job = site.send("DEVICE", "D3")
    site.wait_until_settled("D3")
    assert "will be sent to main, old" in site.run_jobs_command("resend", job["id"])
    site.wait_until_settled("D3")
    files = site.read_datasets("main", "D3")
    assert (files[0].SOPClassUID, files[:5]) == (DERMOSCOPY, files[5:])


def test_jobs_withdraw_rejects_results_and_reanalyze_creates_new_ones(site):
    job = site.send("DEVICE", "D4")
    site.wait_until_settled("D4")
    assert "A rejection note will be sent to main, old" in site.run_jobs_command(
        "withdraw", job["id"]
    )
    site.wait_until_settled("D4")
    original, *results, note = site.read_datasets("main", "D4")
    assert (note.SOPClassUID, note.StudyInstanceUID) == (NOTE, original.StudyInstanceUID)
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    assert get_referenced_uids(note) == get_sop_uids(results)
    for operation, message in (("withdraw", "withdrawn already"), ("resend", "no results to send")):
        assert message in site.node.run("jobs", operation, job["id"], check=False).stderr

    assert "revision 2, is queued" in site.run_jobs_command("reanalyze", "--yes", job["id"])
    site.wait_for_job("D4", lambda job: job["delivered_at"])
    new_results = site.read_datasets("main", "D4")[6:]
    assert len(new_results) == 4 and not get_sop_uids(new_results) & get_sop_uids(results)


def test_jobs_withdraw_unacknowledged_instance_is_rejected(site):
    site.send("ABORTING", "M1")
    job = site.wait_for_job("M1", lambda job: job["deliveries"][0]["reason"])
    site.run_jobs_command("withdraw", job["id"])
    site.wait_for_job("M1", lambda job: job["deliveries"][-1]["role"] == "rejection")
    site.wait_until_settled("M1")
    assert get_referenced_uids(site.aborting_events[-1].dataset) == {
        job["deliveries"][0]["sop_uid"]
    }


def test_storage_commitment_failed_instance_is_sent_again(site):
    site.send("COMMITTING", "C1")
    (request,) = wait_until(lambda: site.commitment_requests[1:])
    request.FailedSOPSequence = [request.ReferencedSOPSequence.pop()]
    site.send_commitment_report(request)
    (request,) = wait_until(lambda: site.commitment_requests[2:])
    (job,) = site.node.list_jobs("C1")
    assert [delivery["state"] for delivery in job["deliveries"]] == ["sent", "pending"]
    assert job["delivered_at"] is None
    site.send_commitment_report(request)
    assert site.wait_until_settled("C1")["delivered_at"]
    assert [event.request.AffectedSOPClassUID for event in site.committing_events] == [
        SEG,
        SR,
        SEG,
        SR,
        SR,
    ]


def test_jobs_withdraw_after_purge_rejects_results(site):
    job = site.send("MAIN", "G1")
    site.wait_until_settled("G1")
    site.node.run("purge", "--patient-id", "G1", "--yes")
    site.run_jobs_command("withdraw", job["id"])
    site.wait_until_settled("G1")
    *results, note = site.read_datasets("main", "G1")
    assert (note.StudyInstanceUID, get_referenced_uids(note)) == (
        job["study_uid"],
        get_sop_uids(results),
    )


def test_delivery_seg_refused_parks_only_the_seg(site):
    site.send("NO_SEG", "S1")
    job = site.wait_until_settled("S1")
    assert [event.request.AffectedSOPClassUID for event in site.no_seg_events] == [
        CAPTURE,
        SR,
        CAPTURE,
    ]
    assert (job["delivery"], job["delivered_at"]) == ("parked", None)
    assert "the peer does not accept Segmentation Storage" in site.run_jobs_command(
        "show", job["id"]
    )
    assert "S1" in site.run_jobs_command("list", "--delivery", "Parked")

    site.run_jobs_command("retry", "--parked")
    assert site.wait_until_settled("S1")["delivery"] == "parked"
    assert len(site.no_seg_events) == 3
    assert (
        len([record for record in site.node.list_records("park") if record.job_id == job["id"]])
        == 2
    )

    site.run_jobs_command("withdraw", job["id"])
    assert (
        site.wait_until_settled("S1")["delivery"] == "parked"
    )  # it takes no rejection note either
    assert "revision" not in site.run_jobs_command("retry", job["id"])


def test_delivery_changed_settings_apply_to_pending_and_resent_results(site):
    senders = {"R1": "REVIEW", "R2": "REVIEW", "R3": "NO_SEG", "R4": "NO_SEG", "R5": "MAIN"}
    jobs = {
        patient_id: site.send(sender, patient_id)["id"] for patient_id, sender in senders.items()
    }
    for patient_id in ("R3", "R4", "R5"):
        site.wait_until_settled(patient_id)
    assert "rejection" not in site.run_jobs_command("withdraw", jobs["R2"])
    assert "once it is no longer paused" in site.run_jobs_command("retry", jobs["R1"])
    assert not any((site.directory / "review").iterdir())

    site.destination_options |= {"review": {}, "new": {"reference": "originals"}}
    site.destination_options["no_seg"] = {"objects": ["sr"]}
    site.peers["no_seg"] = site.peers["old"]
    site.sender_destinations["MAIN"] = ["new"]
    site.node.restart(**site.build_settings())
    site.wait_until_settled("R1")
    assert (site.count_sop_classes("review", "R1"), site.count_sop_classes("review", "R2")) == (
        ALL_RESULTS,
        {},
    )

    site.run_jobs_command("retry", jobs["R3"])
    output = site.run_jobs_command("resend", jobs["R4"], jobs["R5"])
    assert all(
        site.wait_until_settled(patient_id)["delivered_at"] for patient_id in ("R3", "R4", "R5")
    )
    assert site.count_sop_classes("old", "R3") == {SEG: 1}
    assert site.count_sop_classes("old", "R4") == {CAPTURE: 1, SR: 1}
    assert (site.count_sop_classes("main", "R5"), site.count_sop_classes("new", "R5")) == (
        ALL_RESULTS,
        {CAPTURE: 2},
    )
    assert "no SEG or SR of the kind that new takes" in output


def test_jobs_withdraw_by_model_keeps_results_of_other_models(site):
    measured = site.send("ARCHIVE", "W1", write_stack_study)
    site.send("ARCHIVE", "W2")
    for patient_id in ("W1", "W2"):
        site.wait_until_settled(patient_id)
    unknown = site.node.run("jobs", "withdraw", "--model", "no such", check=False)
    assert measured["model_label"] in unknown.stderr
    output = site.run_jobs_command("withdraw", "--model", measured["model_sha256"][:8], "--yes")
    assert "is still active" in output
    site.wait_until_settled("W1")
    for name in ("main", "minimal"):
        *results, note = site.read_datasets(name, "W1")
        assert get_referenced_uids(note) == get_sop_uids(results)
    assert site.count_sop_classes("main", "W2") == ALL_RESULTS
    assert site.node.list_records("withdraw")[-1].actor.startswith("cli:")
