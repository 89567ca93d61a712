//! Runs the `console` blocks of a page, in order and in one folder.

use crate::support::Sandbox;

/// The page's address, in place of which a free port is used.
const ADDRESS: &str = "127.0.0.1:7070";

#[test]
fn the_manual_shows_what_its_examples_print() {
    run_page(include_str!("../../../docs/command-line.md"), "cp -r $CASES/tiny-llm .", 10);
}

#[test]
fn the_readme_shows_what_its_examples_print() {
    run_page(include_str!("../../../README.md"), "ln -s $CASES/.. testdata", 4);
}

fn run_page(page: &str, setup: &str, least_steps: usize) {
    let sandbox = Sandbox::new();
    sandbox.run(setup).ok();
    let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() >= least_steps);

    let (mut receivers, mut address) = (Vec::new(), String::new());
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let shown = if let Some(command) = command.strip_suffix(" &") {
            let recv = sandbox.start(&command.replace(ADDRESS, "127.0.0.1:0"));
            address = recv.address();
            receivers.push(recv);
            format!("listening on {address}")
        } else {
            let outcome = sandbox.run(&command.replace(ADDRESS, &address));
            let fails = expected.contains("error: ") || expected.contains("different: ");
            assert_eq!(outcome.status != 0, fails, "{outcome:?}");
            outcome.stdout + &outcome.stderr
        };
        assert_eq!(shown.trim_end(), expected.replace(ADDRESS, &address).trim_end(), "{command}");
    }
    receivers.into_iter().for_each(|recv| _ = recv.wait().ok());
}
