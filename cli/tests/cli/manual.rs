//! Runs the `console` blocks of the manual's page, in order and in one folder.

use crate::support::Sandbox;

const PAGE: &str = include_str!("../../../docs/command-line.md");

/// The page's address, in place of which a free port is used.
const ADDRESS: &str = "127.0.0.1:7070";

#[test]
fn the_examples_print_what_the_page_shows() {
    let sandbox = Sandbox::new();
    sandbox.run("cp -r $CASES/tiny-llm .").ok();
    let blocks = PAGE.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 10);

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
