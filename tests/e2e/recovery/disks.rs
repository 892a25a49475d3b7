//! Disks that lie.

use shufflebox_tests::*;

use super::{Table, flip_a_byte};

#[test]
fn a_flipped_byte_in_map_output_makes_that_map_run_again() {
    let mut table = Table::new(2);
    wait_until("a reducer to meet the damage", || {
        table.check_workers_are_clean();
        let mut throw = table.throw();
        let folder = table.cluster.workers[0].data_dir().join("shuffle");
        let file = wait_for("map output", || {
            let file = files_under(&folder).pop();
            (file.is_some() || !throw.submit.is_running()).then_some(file)
        });
        file.inspect(|name| flip_a_byte(&folder.join(name)));
        table.check(&mut throw);
        table
            .attempts(&throw)
            .iter()
            .any(|attempt| attempt.failure_message.as_ref().is_some_and(|it| it.contains("damaged")))
    });
    table.check_workers_are_clean();
}
