"""A write from a page that is out of date is refused and shown, and nothing typed is lost."""

import pytest
from playwright.sync_api import Route, expect

from support.console_fixtures import TOKEN, learn
from support.data import clusters, without

WRITE = "v1/examples?wait=true"


@pytest.fixture
def console(daemon, make_console):
    learn(daemon, without("label", clusters(4, seed=5, spread=1.0, prefix="u")))
    console = make_console(daemon)
    console.expected_failures.add("ERR_FAILED")
    return console


def label_of(daemon, example_id):
    return daemon.client.example(example_id)["label"]


def test_a_typed_label_outlasts_a_failed_save_and_a_click_elsewhere(daemon, console):
    console.intercept_once(WRITE, Route.abort)
    example_id = console.open().item()
    console.type_label("brand new")
    expect(console["#review-error"]).to_contain_text("not saved")
    expect(console["#other-label"]).to_have_value("brand new")
    console["#review-title"].click()
    console.press("Enter")
    console.expect_done(f"Labelled {example_id} as brand new.")
    console.item()
    assert "brand new" in console.choices()


def test_a_wrong_token_shows_nothing_while_the_daemon_is_away(guarded_image_daemon, make_console):
    console, state = make_console(guarded_image_daemon), {"reply": Route.continue_}
    console.expected_failures |= {"401", "ERR_FAILED"}
    console.page.route("**/v1/**", lambda route: state["reply"](route))
    console.open().sign_in(TOKEN)
    console.item()
    state["reply"] = lambda route: route.fulfill(status=401, json={})
    expect(console["#token-form"]).to_be_visible()
    state["reply"] = Route.abort
    console.sign_in("wrong")
    expect(console["#outage"]).to_be_visible()
    expect(console["#review-input"]).to_be_hidden()


def test_two_tabs_neither_overwrite_nor_undo_each_others_label(daemon, console, make_console):
    first, second = console.open(), make_console(daemon).open()
    example_id, labels = first.item(), first.choices()
    assert second.item() == example_id
    first.press("1")
    first.expect_done("Labelled")
    second.press("2")
    expect(second["#review-error"]).to_contain_text(f"It is now labelled {labels[0]}.")
    daemon.client.label(example_id, "theirs")
    first.press("u")
    expect(first["#review-error"]).to_contain_text("It is now labelled theirs.")
    assert label_of(daemon, example_id) == "theirs"


def test_a_double_click_labels_one_and_typing_during_a_save_is_typing(daemon, console):
    held = []
    console.open().item()
    console["[data-action=accept]"].dblclick(delay=150)
    console.expect_done("Labelled")
    console.intercept_once(WRITE, held.append)
    console.press("Escape", "1", "l")
    console.page.keyboard.type("sku 1")
    held[0].continue_()
    expect(console["#review-position"]).to_have_text("1 of 2")
    expect(console["#other-label"]).to_have_value("sku 1")
    assert daemon.client.status()["examples"]["unlabeled"] == 2


def test_a_renamed_label_does_not_come_back_nor_an_erased_example(daemon, console):
    example_id, old = console.open().item(), console.choices()[0]
    daemon.client.rename(old, "renamed")
    console.press("Enter")
    expect(console["#review-error"]).to_contain_text("was changed meanwhile")
    expect(console["#review-choices"]).to_contain_text("renamed")
    assert label_of(daemon, example_id) is None

    example_id = console.item()
    console.press("Enter")
    console.expect_done("Labelled")
    following = console.item()
    daemon.client.learn([{"op": "forget", "id": each} for each in (example_id, following)])
    expect(console["#review-input"]).to_have_text("This example has been erased.")
    console.press("u")
    expect(console["#review-error"]).to_contain_text("has been erased")
    assert console.item() not in (example_id, following)
    assert daemon.client.status()["held_labels"] == 0


def test_a_write_whose_reply_is_lost_is_found_to_be_saved(daemon, console):
    console.intercept_once(WRITE, lambda route: (route.fetch(), route.abort()))
    example_id, label = console.open().item(), console.choices()[0]
    console.press("Enter")
    console.expect_done(f"Labelled {example_id} as {label}.")
    console.press("u")
    console.expect_done("Undone")
    assert label_of(daemon, example_id) is None
