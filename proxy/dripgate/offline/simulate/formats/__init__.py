"""The formats of access logs. A line becomes a record of nginx's variables, and that an entry.

wrappers    what Docker, Kubernetes and syslog put around a line
table       the formats that need no option
detection   which of those a line has
messages    the lines that programs write about themselves
templates   a text format, written as nginx's `log_format` is, as a regular expression
spellings   a JSON format, as the names of its fields
log_format  the text of `--log-format`
records     a line's variables
reader      a record to an entry, with `headers`
values      times, clients and escapes
excerpts    the start of an unreadable line, without its secrets
notes       what a reader of the results must know about these logs
"""
