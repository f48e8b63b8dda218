/* Reading and writing the bytes of HTTP/1.1 heads. Plain C, so that it can be fuzzed alone.
 *
 * The readers take only a *plain* head, and decline all others, which the general parser then reads.
 * So they never refuse a request, and may decline whatever is unusual.
 *
 * "Fields" are a head's header lines, each exactly "Name: value\r\n".
 */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLAIN_BYTES = 8000, MAX_PLAIN_FIELDS = 100, MAX_LENGTH_DIGITS = 18 };

typedef struct {
    const char *at;
    size_t size;
} span;

typedef struct {
    span method, target; /* of a request */
    span status_line;    /* of a response, with its line end */
    int status, minor_version;
    span fields;
    size_t size; /* of the whole head */
} plain_head;

#define LITERAL(text) ((span){text, sizeof(text) - 1})

static inline span between(const char *start, const char *end) {
    return (span){start, (size_t)(end - start)};
}

static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
static inline char to_lower(char c) { return is_upper(c) ? (char)(c | 0x20) : c; }
static inline bool is_visible(char c) { return c > ' ' && c < 0x7f; }
static inline bool is_text(char c) { return (unsigned char)c >= ' ' && c != 0x7f; }

static inline bool is_plain_in_name(char c) {
    return (unsigned char)((c | 0x20) - 'a') < 26 || is_digit(c) || c == '-';
}

/* `lower` is in lower case. */
static inline bool is_named(span name, span lower) {
    if (name.size != lower.size) return false;
    for (size_t at = 0; at < name.size; at++)
        if (to_lower(name.at[at]) != lower.at[at]) return false;
    return true;
}

static inline bool skip(const char **at, const char *end, span text) {
    if ((size_t)(end - *at) < text.size || memcmp(*at, text.at, text.size)) return false;
    *at += text.size;
    return true;
}

static inline bool is_length(span value) {
    for (size_t at = 0; at < value.size; at++)
        if (!is_digit(value.at[at])) return false;
    return value.size > 0 && value.size <= MAX_LENGTH_DIGITS;
}

/* These change the framing or the parser's state, so the general parser must see them. */
static inline bool needs_general_parser(span name) {
    return is_named(name, LITERAL("transfer-encoding")) || is_named(name, LITERAL("upgrade")) ||
           is_named(name, LITERAL("expect")) || is_named(name, LITERAL("proxy-connection")) ||
           is_named(name, LITERAL("sec-websocket-key1"));
}

/* Reads the fields and the empty line. Returns how many are `Host`, or -1 to decline. */
static int read_fields(const char *start, const char *at, const char *end, plain_head *head) {
    const char *first = at;
    int hosts = 0, lengths = 0;
    for (int count = 0; !skip(&at, end, LITERAL("\r\n")); count++) {
        span name = {at, 0}, value;
        while (at < end && (is_plain_in_name(*at) || *at == '_')) at++;
        name = between(name.at, at);
        if (!name.size || count == MAX_PLAIN_FIELDS || !skip(&at, end, LITERAL(": "))) return -1;
        value.at = at;
        while (at < end && is_text(*at)) at++;
        value = between(value.at, at);
        if (value.size && (value.at[0] == ' ' || at[-1] == ' ')) return -1;
        if (!skip(&at, end, LITERAL("\r\n")) || needs_general_parser(name)) return -1;
        if (is_named(name, LITERAL("content-length")) && (lengths++ || !is_length(value))) return -1;
        hosts += is_named(name, LITERAL("host"));
    }
    head->fields = between(first, at - 2);
    head->size = (size_t)(at - start);
    return hosts;
}

static inline const char *plain_end(span input) {
    return input.at + (input.size < MAX_PLAIN_BYTES ? input.size : MAX_PLAIN_BYTES);
}

static bool read_plain_request_head(span input, plain_head *head) {
    const char *at = input.at, *end = plain_end(input);
    while (at < end && is_upper(*at)) at++;
    head->method = between(input.at, at);
    if (!head->method.size || !skip(&at, end, LITERAL(" /"))) return false;
    if (is_named(head->method, LITERAL("connect")) || is_named(head->method, LITERAL("pri")))
        return false;
    const char *target = at - 1;
    while (at < end && is_visible(*at)) at++;
    head->target = between(target, at);
    if (skip(&at, end, LITERAL(" HTTP/1.1\r\n"))) head->minor_version = 1;
    else if (skip(&at, end, LITERAL(" HTTP/1.0\r\n"))) head->minor_version = 0;
    else return false;
    return read_fields(input.at, at, end, head) == 1;
}

static bool read_plain_response_head(span input, plain_head *head) {
    const char *at = input.at, *end = plain_end(input);
    if (!skip(&at, end, LITERAL("HTTP/1.1 ")) || end - at < 4) return false;
    if (at[0] < '2' || at[0] > '5' || !is_digit(at[1]) || !is_digit(at[2]) || at[3] != ' ')
        return false;
    head->status = (at[0] - '0') * 100 + (at[1] - '0') * 10 + (at[2] - '0');
    head->minor_version = 1;
    at += 4;
    if (at < end && *at == ' ') return false;
    while (at < end && is_text(*at)) at++;
    if (!skip(&at, end, LITERAL("\r\n"))) return false;
    head->status_line = between(input.at, at);
    return read_fields(input.at, at, end, head) >= 0;
}

/* Takes the first line off `fields`. */
static inline bool next_line(span *fields, span *line) {
    const char *line_feed = fields->size ? memchr(fields->at, '\n', fields->size) : NULL;
    if (!line_feed) return false;
    *line = between(fields->at, line_feed + 1);
    *fields = between(line_feed + 1, fields->at + fields->size);
    return true;
}

/* Gives the line's value, if it is a field of that name. */
static inline bool value_in(span line, span lower_name, span *value) {
    size_t size = lower_name.size;
    if (line.size < size + 4 || line.at[size] != ':' || !is_named((span){line.at, size}, lower_name))
        return false;
    *value = (span){line.at + size + 2, line.size - size - 4};
    return true;
}

/* Finds the next field of that name, and takes all up to it off `fields`. */
static inline bool next_value(span *fields, span lower_name, span *value) {
    span line;
    while (next_line(fields, &line))
        if (value_in(line, lower_name, value)) return true;
    return false;
}

/* Output that grows as needed. Once memory has run out, `failed` is set and nothing is added. */
typedef struct {
    char *at;
    size_t size, capacity;
    bool failed;
} buffer;

static inline void append(buffer *out, span text) {
    if (text.size > out->capacity - out->size) {
        size_t capacity = 2 * (out->size + text.size);
        char *grown = out->failed ? NULL : realloc(out->at, capacity);
        if (!grown) {
            out->failed = true;
            return;
        }
        out->at = grown;
        out->capacity = capacity;
    }
    if (text.size) memcpy(out->at + out->size, text.at, text.size);
    out->size += text.size;
}

static inline void append_number(buffer *out, uint64_t number) {
    char digits[20], *end = digits + sizeof digits, *at = end;
    do *--at = (char)('0' + number % 10);
    while (number /= 10);
    append(out, between(at, end));
}

/* Appends the fields but those in `lower_names` and, on request, those with odd names. */
static void append_fields_except(buffer *out, span fields, const span *lower_names, size_t count,
                                 bool drops_odd_names) {
    span line;
    while (next_line(&fields, &line)) {
        size_t size = 0;
        bool is_kept = true;
        for (; size < line.size && line.at[size] != ':'; size++)
            if (drops_odd_names && !is_plain_in_name(line.at[size])) is_kept = false;
        for (size_t at = 0; is_kept && at < count; at++)
            is_kept = !is_named((span){line.at, size}, lower_names[at]);
        if (is_kept) append(out, line);
    }
}
