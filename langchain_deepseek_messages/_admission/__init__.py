"""Decides when a request is sent, and whether it is sent again. These six rules are all of it.

1. **Order.** A request reserves money, innermost budget first, and shared budgets last, by name.
   Then it uploads its documents, waits for the leaders of its fan-out, and takes a slot.
2. **Money.** It reserves the most that it can cost: its input, its pages, and `max_tokens`. It
   goes when that fits, or when nothing else is reserved and some money is left. After an attempt
   that was billed, it reserves anew.
3. **A call fails by its own attempts.** A waiter gives up only when nothing has progressed for
   `max_retries + 2` time-outs, which no single request can cause. Time under a hold or a
   `Retry-After` is not counted.
4. **Outages.** After a 5xx, a failed connection or an overload event before any output, a request
   keeps its slot and retries for free, for `outage_timeout` from its first failure. If that is
   unset, only a request in a batch, or with others waiting behind it for a slot, has this hold. It
   then lasts 30 s for each of `max_retries`, from the request's first failure or the queue's first
   since a success, whichever is earlier. All other retries are ordinary ones. `Retry-After` sets a
   time before which nothing is sent.
5. **Fan-outs.** When a leader fails for good, its followers stop following.
6. **Readers.** A call made by the reader of one of our streams goes first. A limit is passed only
   when every holder is waiting for such a call, or none has been read for some seconds.

Each request has one `Ticket`, which holds and waits for resources: money in a `Budget`, the lead of
a `Prefix`, and a slot in a `SlotQueue`. Every request takes them in the same order, so only the
reader of a stream can close a cycle of waits. Threads and event loops share the same queues.

    admission.py   the retry loop (rules 1 and 4); start here
    faults.py      which failures are outages, and which may be billed
    batches.py     which calls are in a batch
    ticket.py      a request's state
    queue.py       waiting in order, and giving up (rule 3)
    budget.py      money (rule 2)
    fan_out.py     leaders and followers (rule 5)
    slots.py       the concurrency limit, fixed or learned from 429s
    readers.py     who is reading a stream, and deadlocks (rule 6)
    store/         a `Budget` that several processes share through a database
"""
