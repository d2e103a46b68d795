"""A database loses no acknowledged commit, whichever node dies and whenever.

pgbench logs each commit to a serial port, and so to the test. Each transaction
also enters its own name in a ledger, which is where the test looks for it.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import random
import re
import shlex
import signal
import time
from collections import Counter

import pytest

from tests.harness import Cluster, images, soak, workloads
from tests.harness.checks import rising
from tests.harness.mortal import Mortal
from tests.harness.workloads import as_postgres

pytestmark = pytest.mark.usefixtures("needs_dvm")

CLIENTS = 4

TRANSACTION = r"""
\set n :n + 1
\set account random(1, 100000)
\set teller random(1, 10)
\set amount random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :amount WHERE aid = :account;
UPDATE pgbench_tellers SET tbalance = tbalance + :amount WHERE tid = :teller;
UPDATE pgbench_branches SET bbalance = bbalance + :amount;
INSERT INTO ledger VALUES (:life, :client_id, :n, :amount);
COMMIT;
"""

SCHEMA = """
CREATE EXTENSION amcheck;
CREATE TABLE ledger (life int, client int, n int, amount int,
                     PRIMARY KEY (life, client, n))
"""

SUMS = """
SELECT (SELECT sum(abalance) FROM pgbench_accounts),
       (SELECT sum(tbalance) FROM pgbench_tellers),
       (SELECT sum(bbalance) FROM pgbench_branches), (SELECT sum(amount) FROM ledger)
"""


def query(guest, sql):
    output = guest.run(as_postgres(f"psql -qAt -c {shlex.quote(sql)}"))
    return [tuple(map(int, line.split("|"))) for line in output.splitlines()]


def commits_by_client(guest):
    log = re.findall(r"^(\d+) \d+ \d+ 0 \d+ \d+\n", guest.shell.text(), re.MULTILINE)
    return Counter(map(int, log))


def run_pgbench_and_kill(guest, life, victim):
    """Gives the number of commits that each client saw acknowledged."""
    guest.run(f"printf %s {shlex.quote(TRANSACTION)} > /tmp/script")
    guest.run("chmod 666 /dev/ttyS1")
    # The log's name ends in the process id. On a terminal, it is line-buffered.
    pgbench = (
        "ln -s /dev/ttyS1 /tmp/commits.$$; exec pgbench -n -f /tmp/script -M prepared"
        f" -c {CLIENTS} -T 3600 -D n=0 -D life={life} -l --log-prefix=/tmp/commits"
    )
    with rising(guest, "misses", node=1, least=100):
        guest.begin(as_postgres(pgbench))
        guest.wait(lambda: len(commits_by_client(guest)) == CLIENTS, "all to commit")
    time.sleep(random.uniform(0, 4))
    guest.signal(victim, signal.SIGKILL)
    if victim:
        guest.await_state(victim, "lost")
    guest.end(ask=victim != 0)
    guest.shell.close()
    return commits_by_client(guest)


def verify(guest, acknowledged):
    rows = query(
        guest, "SELECT life, client, count(*), max(n) FROM ledger GROUP BY 1, 2"
    )
    found = {(life, client): count for life, client, count, _ in rows}
    assert all(count == last for _, _, count, last in rows), f"a gap: {rows}"
    for session, count in acknowledged.items():
        assert found.get(session, 0) >= count, f"{session} lost commits: {rows}"
    assert len(set(query(guest, SUMS)[0])) == 1, "the books do not balance"
    assert guest.run(as_postgres("pg_amcheck --heapallindexed postgres")) == ""


@soak.sizes("kills", short=2, full=20)
def test_no_acknowledged_commit_is_lost(host, kills):
    data = host.new_path("img")
    images.output_of("cp", "--sparse=always", workloads.pgbench_disk(), data)
    acknowledged = {}
    for life in range(kills + 1):
        cache = ("none", "writeback")[life // 2 % 2]
        args = workloads.with_workloads(2, data, cache)
        with Mortal(Cluster(link="tcp"), args, hosts=[host], timeout=300) as guest:
            workloads.boot(guest)
            workloads.start_postgres(guest)
            if life:
                verify(guest, acknowledged)
            else:
                query(guest, SCHEMA)
            if life < kills:
                victim = 1 - life % 2
                commits = run_pgbench_and_kill(guest, life, victim)
                acknowledged |= {(life, client): n for client, n in commits.items()}
                took = time.monotonic() - guest.started
                print(
                    f"killed node {victim} at {commits.total()} commits, {took:.0f} s"
                )
