"""A support lead's day, with no command line."""

import json
from datetime import datetime, timedelta
from importlib.resources import files

from playwright.sync_api import expect

from support import desk
from support.console import Console
from support.console_fixtures import learn
from support.daemon import VECTORS
from support.data import clusters, without

TICKETS = (files("everlearn.daemon.demo") / "tickets.csv").read_bytes()


def test_an_empty_daemon_is_taught_and_its_examples_found_corrected_and_erased(
    make_daemon, make_console
):
    daemon = make_daemon().start()
    console = make_console(daemon).open()
    console.expected_failures.add("400")
    console.page.get_by_role("link", name="Teach it").click()
    console["#teach-text"].fill("=Do you sell <b>gift</b> cards?")
    console["#teach-label"].fill("gifts")
    console.press("Enter")
    console.expect_outcome("#teach", "Learned as gifts.")

    content = TICKETS.replace(b"label", b"queue", 1)
    console["#file-picker"].set_input_files({"name": "a.csv", "mimeType": "", "buffer": content})
    console.expect_outcome("#file", "Name it with “Column of the label”")
    console["#file-label"].fill("queue")
    console.press("Enter")
    console.expect_outcome("#file", "320 rows accepted: 320 labelled")
    console.click("Show more")
    expect(console["#browse-rows li"]).to_have_count(50)

    console["#browse-search"].fill("CARDS sell")
    console.press("Enter")
    expect(console["#browse-rows .text"]).to_have_text(["=Do you sell <b>gift</b> cards?"])
    with console.page.expect_download() as download:
        console.click("CSV")
    assert ",'=Do you sell" in download.value.path().read_text()
    console["#browse-rows button"].click()
    expect(console["#editor-label"]).to_have_value("gifts")
    console["#editor-label"].fill("presents")
    console.press("Enter")
    expect(console["#editor-versions"]).to_contain_text("giftslabel, overwritten")
    console.press("Escape")

    console.open("review").predict("Do you sell gift cards?")
    expect(console[".verdict strong"]).to_have_text("presents")
    console[".neighbors button"].first.click()
    console.click("Erase")
    console.click("Erase for good")
    console.expect_outcome("#editor", "Erased.")
    expect(console["#try-answer"]).not_to_contain_text("gift</b>")
    assert daemon.client.status()["examples"]["labeled"] == 320


def test_labels_are_merged_and_that_is_taken_back(daemon, make_console):
    console = make_console(daemon).open()
    console.click("Rename c1")
    console["#renamer-name"].fill("c2")
    console.click("Merge the two")
    console.expect_outcome("#renamer", "Changed 15 examples.")
    console.press("Escape")
    expect(console["#labels-rows th"]).to_have_text(["c2", "c0", "c3"])

    console.open("history").click("Take back")
    console.expect_outcome("#revert", "change 15 examples: 15 relabelled. It covers 1 of")
    console.click("Revert")
    console.expect_outcome("#revert", "Reverted: 15 examples changed.")
    expect(console["#rules"]).to_contain_text("taken back")
    assert len(daemon.client.labels()) == 4


def test_the_evaluation_is_plotted_and_leads_to_a_confused_example(daemon, make_console):
    wrong = [{"id": f"e{number}", "label": "c1"} for number in range(0, 24, 4)]
    learn(daemon, [*clusters(200, prefix="more", seed=3), *wrong])
    console = make_console(daemon).open("evaluation")
    report = daemon.client.evaluate()
    expect(console["#evaluation-accuracy"]).to_have_text(f"{report['accuracy']:.1%}")
    expect(console["#coverage path.served_accuracy"]).to_have_count(1)
    expect(console["#evaluation-labels tr"]).to_have_count(4)
    expect(console["#confusions li"]).to_contain_text(["c1 taken for c0"])
    console["#confusions button"].first.click()
    expect(console["#editor-label"]).to_have_value("c1")


def test_one_action_labels_a_group_but_not_what_was_labeled_meanwhile(daemon, make_console):
    new = [each for each in clusters(100, 5, seed=2, prefix="n") if each["label"] == "c4"]
    learn(daemon, without("label", new))
    console = make_console(daemon).open("discover")
    console[".group input"].fill("fresh")
    daemon.client.label(new[0]["id"], "theirs")
    console.click("Label all 20")
    console.expect_outcome(".group", "Labelled 19 examples.Left 1 example unchanged.")
    assert daemon.client.example(new[0]["id"])["label"] == "theirs"


def test_a_tenant_sees_its_own_models_and_reviews_tags(make_daemon, make_console, tmp_path):
    config = desk.write_config(tmp_path / "desk.toml", tokens=True)
    daemon = make_daemon(**VECTORS, config=config, http__token="all").start()
    (new,) = desk.tickets("acme", 1, start=80)
    daemon.client.learn([*desk.tickets("acme"), *desk.tickets("zeta"), desk.request_of(new)])
    console = make_console(daemon).open()
    console.expected_failures.add("401")
    console.sign_in("acme-token")
    expect(console["#model option"]).to_have_text(["acme-priority", "acme-queue", "acme-tags"])
    console["#model"].select_option("acme-tags")

    expect(console["[aria-pressed=true]"]).to_have_count(2)
    dropped = console.choices()[0]
    console.press("Escape", "1")
    console.type_label("brand new")
    console.press("Enter")
    console.expect_done("Labelled e80")
    tags = daemon.client.model("acme-tags").example("e80")["labels"]
    assert set(tags) == {*new["tags"], "brand new"} - {dropped}
    console.predict(json.dumps(desk.tickets("acme")[1]["vector"]))
    expect(console[".verdict strong"]).to_contain_text("acme-tag-1")


def test_review_keys_work_straight_after_the_views_link_is_clicked(daemon, make_console):
    learn(daemon, without("label", clusters(2, seed=5, prefix="u")))
    console = make_console(daemon).open("history")
    console.page.get_by_role("link", name="Review").click()
    expect(console.page).to_have_title("Review · everlearn")
    example_id = console.item()
    console.press("Enter", "s")
    console.expect_done(f"Skipped {example_id}")
    assert console.calls("POST", "v1/examples") == 0


def test_an_edit_far_down_the_list_keeps_the_list_and_the_focus(daemon, make_console):
    console = make_console(daemon).open("examples")
    console.click("Show more")
    row = console["#browse-rows li"].nth(40)
    row.get_by_role("button").press("Enter")
    expect(console["#editor-label"]).to_be_focused()
    console["#editor-label"].fill("corrected")
    console.press("Enter")
    expect(row).to_contain_text("corrected")
    console.press("Escape")
    expect(row.get_by_role("button")).to_be_focused()
    expect(console["#browse-rows li"]).to_have_count(50)


def test_a_label_is_retired_only_when_that_is_confirmed(daemon, make_console):
    console = make_console(daemon).open()
    console.click("Rename c1")
    console["#renamer-retire"].dblclick()
    console.press("Escape")
    console.click("Rename c1")
    console["#renamer-retire"].focus()
    for _ in range(3):
        console.page.keyboard.down("Enter")
    console.page.keyboard.up("Enter")
    expect(console["#renamer-retire"]).to_have_text("Yes, take it off them all")
    assert len(daemon.client.labels()) == 4
    console.press("Enter")
    console.expect_outcome("#renamer", "Changed 15 examples.")


def test_a_label_typed_for_a_group_outlasts_an_edit(daemon, make_console):
    new = [each for each in clusters(100, 5, seed=2, prefix="n") if each["label"] == "c4"]
    learn(daemon, without("label", new))
    console = make_console(daemon).open("discover")
    console[".group input"].fill("fresh")
    console[".group li button"].last.click()
    console["#editor-label"].fill("c0")
    console.press("Enter")
    expect(console[".group footer button"]).to_have_text("Label all 19")
    expect(console[".group input"]).to_have_value("fresh")


def test_the_times_of_a_revert_are_shown_and_typed_in_the_readers_zone(daemon, browser):
    daemon.client.rename("c1", "renamed")
    time = daemon.http.get("/v1/history").json()["rules"][0]["time"]
    in_tokyo = datetime.fromisoformat(time).replace(tzinfo=None) + timedelta(hours=9)
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        console = Console(context.new_page(), daemon.url.rstrip("/") + "/").open("history")
        console["#rules button"].first.click()
        console.expect_outcome("#revert", "change 15 examples: 15 relabelled.")
        expect(console["#revert-preview"]).to_be_focused()
        shown = console["#revert-since"].input_value()
        assert datetime.fromisoformat(shown) == in_tokyo.replace(microsecond=0)

        console["#revert-until"].fill("2099-01-01T09:00")
        expect(console["#revert-confirm"]).to_be_disabled()
        with console.page.expect_request("**/v1/revert?*") as request:
            console.click("Preview")
        assert request.value.url.endswith("until=2099-01-01T00%3A00%3A00.999999Z")


def test_a_phone_shows_the_buttons_that_pick_a_revert(daemon, make_console):
    console = make_console(daemon)
    console.page.set_viewport_size({"width": 390, "height": 2000})
    console.open("history")
    expect(console["#changes-rows tr:first-child button"].last).to_be_in_viewport(ratio=1)


def test_a_challenger_is_started_compared_and_promoted_but_not_from_a_stale_page(
    make_daemon, make_console
):
    daemon = make_daemon(**VECTORS).start()
    daemon.client.learn(clusters(300, spread=2.5))
    console = make_console(daemon).open("challenger")
    console.expected_failures.add("409")
    console["#challenger-learner"].fill("knn")
    console.press("Enter")
    expect(console["#challenger-state"]).to_contain_text("points for the challenger")
    expect(console["#challenger-rows"]).to_contain_text("Learnerridgeknn")
    expect(console["#challenger-label-rows"]).to_contain_text("c")
    console.click("Promote")
    expect(console["#challenger-rows"]).to_contain_text("Learnerknnridge")

    def after_another_person(route):
        daemon.client.promote()
        route.continue_()

    console.page.route("**/challenger/promote*", after_another_person)
    console.click("Go back to it")
    console.expect_outcome("#challenger", "promoted or replaced meanwhile")
    assert daemon.client.status()["learner"] == "ridge"
    expect(console["#challenger-rows"]).to_contain_text("Learnerridgeknn")
    console.click("Drop")
    console.click("Drop it for good")
    expect(console["#challenger-state"]).to_contain_text("There is no challenger")
