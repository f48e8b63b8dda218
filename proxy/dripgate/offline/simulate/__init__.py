"""`dripgate simulate`: an access log, replayed through the real limiter on the log's clock.

    entry       one request of a log
    lines       one line of a log to an entry, with `formats`
    answers     what a line says of the backend's answer
    files       files, gzip and standard input, and the lines that cannot be read
    ordering    entries in the order of their arrival
    gaps        the zones and deny rules that a log cannot judge
    costs       what each request costs, where that is not a constant
    replay      each entry's outcome, from the proxy's own policy, limits and store
    measures    percentiles, peaks and a time series, each in bounded memory
    traffic     requests over time, and who sent them at the busiest moments
    statistics  totals of the outcomes, with `zone_statistics`
    run         a replay with its totals; a second one enforces the dry runs
    advice      the smallest size that leaves a share of the clients untouched
    places      where in the configuration that size goes
    differences why the advice counts other clients as hit than the replay did
    cost_notes  the caveats to a zone whose cost varies
    simulation  all of the above, in order
    summary     the results, which are also the JSON output
    wording     the sentences that `text` and `report` share
    text        the results for a terminal
    report      the results as one HTML file, with `report_traffic`, `charts` and `markup`
    command     the command's files and output

No limiting logic is repeated here, and memory does not grow with the number of lines.
"""
