from benchmarks.faults import drill


def test_every_problem_ends_with_one_result_through_the_loss_of_a_replica_the_database_and_a_worker(
    private_postgres, tmp_path
):
    report = drill(private_postgres, tmp_path, problems=16, workers=2, lease_s=3)
    assert report.passed, report
    assert len(report.takeovers_s) == 1
