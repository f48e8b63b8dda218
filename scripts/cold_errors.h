/* Every error path that Cython generates ends in this function. Once it is marked cold, the C
 * compiler moves those paths aside, and a request's code fits the processor's caches better. */
static void __Pyx_AddTraceback(const char *, int, int, const char *) __attribute__((cold, unused));
