"""Budgets that several processes share through a SQL database. These modules need SQLAlchemy.

    worker.py         one process's part in a store; start here
    shared_budget.py  its part in one name's budget
    pool.py           the threads that run its transactions
    exiting.py        its last attempt to store what it has spent
    database.py       the tables, and the statements
    engine.py         drivers, connections and their time-outs

Each time-out is longer than the one before it, so that a call outlasts the fault where it can:

     5 s  PostgreSQL ends a transaction that is idle, which frees the lock of a frozen worker.
     8 s  A wait for a lock, or a statement, fails.
    10 s  We cut a connection that is silent, and repeat the transaction on a new one.
    15 s  The calls that wait for the transaction are told that the database is down.
"""
