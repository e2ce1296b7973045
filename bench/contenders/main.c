/* Speaks the scoreboard's line protocol, which bench/README.md gives, for one C contender. */
#include "../clock.h"
#include "operands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COPIES = 1024, MAX_SLICES = 512 };
static const double slice_seconds = 2e-3;

static const char *const type_names[DTYPE_COUNT] = {"f64", "f32", "bf16", "f16", "i8"};
static const char *const epilogue_names[EPILOGUE_COUNT] = {"none", "bias", "relu", "gelu",
                                                           "residual"};

/* The case in hand. A cold case has many copies of its weight, each with a state of its own. */
typedef struct {
    problem first;
    int copies;
    void *weights[MAX_COPIES]; /* but for the first, which `first` owns */
    void *states[MAX_COPIES];
} loaded_case;

void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static const char *next_word(char **rest) {
    const char *word = strtok_r(NULL, " \n", rest);
    if (!word) fail("the request ends too soon");
    return word;
}

static int64_t next_count(char **rest) {
    int64_t count = strtoll(next_word(rest), NULL, 10);
    if (count < 1) fail("a size in the request is not positive");
    return count;
}

static int next_name(char **rest, const char *const *names, int count) {
    const char *word = next_word(rest);
    for (int i = 0; i < count; i++)
        if (strcmp(word, names[i]) == 0) return i;
    fail("the request has an unknown type or epilogue");
}

static bool next_is(char **rest, const char *word) { return strcmp(next_word(rest), word) == 0; }

static void unload(loaded_case *loaded) {
    for (int i = 0; i < loaded->copies; i++) {
        if (loaded->states[i]) release(loaded->states[i]);
        free(loaded->weights[i]);
    }
    free_operands(&loaded->first);
    loaded->copies = 0;
}

static const char *load(loaded_case *loaded, char **rest) {
    problem *p = &loaded->first;
    p->small = next_is(rest, "small");
    p->type = (dtype)next_name(rest, type_names, DTYPE_COUNT);
    p->batch = next_count(rest);
    p->m = next_count(rest);
    p->n = next_count(rest);
    p->k = next_count(rest);
    p->b_transposed = next_is(rest, "nt");
    p->b_constant = next_is(rest, "constant");
    p->after = (epilogue)next_name(rest, epilogue_names, EPILOGUE_COUNT);
    int64_t copies = next_count(rest);
    if (copies > MAX_COPIES) fail("the request has too many copies");

    make_operands(p);
    for (int i = 0; i < copies; i++) {
        problem copy = *p;
        if (i > 0) copy.b = loaded->weights[i] = copy_weight(p);
        loaded->states[loaded->copies++] = prepare(&copy);
        if (!loaded->states[i]) return "skip";
    }
    /* A contender that kept a copy of a live operand on these calls has a stale one after them. */
    run(loaded->states[0]);
    run(loaded->states[0]);
    change_live_operands(p);
    run(loaded->states[0]);
    return result_is_right(p) ? "ready" : "wrong";
}

/* Seconds a call: the median over slices of time, taken for about `seconds`. */
static double measure(const loaded_case *loaded, double seconds) {
    if (loaded->copies == 0) fail("no case is loaded");
    double slices[MAX_SLICES];
    int count = 0;
    int64_t rounds = 1;
    double end = now() + seconds;
    while (count < MAX_SLICES && (count < 2 || now() < end)) {
        double start = now();
        for (int64_t round = 0; round < rounds; round++)
            for (int i = 0; i < loaded->copies; i++) run(loaded->states[i]);
        double spent = now() - start;
        if (spent < slice_seconds)
            rounds *= 2;
        else
            slices[count++] = spent / (double)(rounds * loaded->copies);
    }
    return median(slices, count);
}

int main(void) {
    static loaded_case loaded;
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        char *rest = NULL;
        const char *verb = strtok_r(line, " \n", &rest);
        if (verb && strcmp(verb, "time") == 0) {
            printf("%.6e\n", measure(&loaded, strtod(next_word(&rest), NULL)));
        } else {
            unload(&loaded);
            puts(load(&loaded, &rest));
        }
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
