/* Runs every function of native.h on each input, for the sanitizers to watch.
 *
 * An input is a 32-bit size and that many bytes, on standard input. Whatever a function gets is a
 * heap copy of exactly its size, so that one byte too far is an error. At the end this prints how
 * many inputs there were, and how many were plain requests and plain responses.
 */

#include <assert.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_out_of_memory;
#define realloc(at, size) (is_out_of_memory ? NULL : realloc(at, size))

#include "native.h"

/* An empty copy points just past its block, as `malloc(0)` may give a byte that can be read. */
static span copy_of(span text) {
    char *block = malloc(text.size ? text.size : 1);
    assert(block);
    memcpy(block, text.at, text.size);
    return (span){block + !text.size, text.size};
}

static void release(span copy) { free((char *)copy.at - !copy.size); }

static bool is_within(span part, span whole) {
    return part.at >= whole.at && part.size <= whole.size &&
           (size_t)(part.at - whole.at) <= whole.size - part.size;
}

static void look_up_and_filter(span text) {
    span fields = copy_of(text), value;
    span names[] = {copy_of(LITERAL("host")), copy_of(LITERAL("content-length")),
                    copy_of(LITERAL("a")), copy_of(LITERAL(""))};
    size_t count = sizeof names / sizeof *names;
    for (size_t at = 0; at < count; at++)
        for (span rest = fields; next_value(&rest, names[at], &value);)
            assert(is_within(value, fields) && is_within(rest, fields));
    for (int drops_odd_names = 0; drops_odd_names < 2; drops_odd_names++) {
        buffer out = {0};
        append_fields_except(&out, fields, names, count, drops_odd_names);
        assert(!out.failed && out.size <= fields.size);
        free(out.at);
    }
    for (size_t at = 0; at < count; at++) release(names[at]);
    release(fields);
}

/* Appends to a buffer that is one byte short of the text, just fits it, or has a byte to spare. */
static void write_out(span text, size_t spare_bytes) {
    uint64_t number = 0;
    memcpy(&number, text.at, text.size < sizeof number ? text.size : sizeof number);
    number = spare_bytes ? number >> text.size % 64 : ~number;
    char digits[21];
    size_t digit_count = (size_t)snprintf(digits, sizeof digits, "%" PRIu64, number);

    size_t capacity = text.size + spare_bytes;
    buffer out = {malloc(capacity + !capacity), 1, capacity + !capacity, false};
    append(&out, text);
    append_number(&out, number);
    assert(!out.failed && out.size == 1 + text.size + digit_count);
    assert(!memcmp(out.at + 1, text.at, text.size));
    assert(!memcmp(out.at + 1 + text.size, digits, digit_count));

    out.size = out.capacity;
    is_out_of_memory = true;
    append_number(&out, number);
    is_out_of_memory = false;
    append(&out, text);
    assert(out.failed && out.size == out.capacity);
    free(out.at);
}

static bool check_request(span input) {
    plain_head head;
    if (!read_plain_request_head(input, &head)) return false;
    span whole = {input.at, head.size};
    assert(is_within(whole, input) && is_within(head.fields, whole));
    assert(is_within(head.method, whole) && is_within(head.target, whole));
    look_up_and_filter(head.fields);
    return true;
}

static bool check_response(span input) {
    plain_head head;
    if (!read_plain_response_head(input, &head)) return false;
    span whole = {input.at, head.size};
    assert(is_within(whole, input) && is_within(head.fields, whole));
    assert(is_within(head.status_line, whole) && head.status >= 200 && head.status < 600);
    look_up_and_filter(head.fields);
    return true;
}

int main(void) {
    static char received[1 << 20];
    size_t inputs = 0, requests = 0, responses = 0;
    for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1; inputs++) {
        if (size > sizeof received || fread(received, 1, size, stdin) != size) return 2;
        span input = copy_of((span){received, size});
        requests += check_request(input);
        responses += check_response(input);
        /* These must stay in bounds even on bytes that no reader has checked. */
        look_up_and_filter(input);
        write_out(input, inputs % 3);
        release(input);
    }
    printf("%zu %zu %zu\n", inputs, requests, responses);
    return 0;
}
