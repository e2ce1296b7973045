/* The double's settings, and its record of calls and refusals. */
#include "internal.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_DEVICES = 2 };

static _Atomic int64_t settings[DOUBLE_SETTING_COUNT] = {[DOUBLE_DEVICES] = DEFAULT_DEVICES};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t counts[DOUBLE_KIND_COUNT];
static double_call latest[DOUBLE_KIND_COUNT];
static _Atomic int64_t refusals;
static char first_refusal[256];

void double_set(double_setting setting, int64_t value) { settings[setting] = value; }

int64_t setting(double_setting which) { return settings[which]; }

bool is_out_of_memory(void) {
    if (settings[DOUBLE_NO_MEMORY] < 0) return true;
    return settings[DOUBLE_NO_MEMORY] > 0 && --settings[DOUBLE_NO_MEMORY] == 0;
}

cublasStatus_t next_lt_status(void) {
    if (settings[DOUBLE_LT_GRACE] == 0) return (cublasStatus_t)settings[DOUBLE_LT_STATUS];
    settings[DOUBLE_LT_GRACE]--;
    return CUBLAS_STATUS_SUCCESS;
}

void double_reset(void) {
    for (int i = 0; i < DOUBLE_SETTING_COUNT; i++) settings[i] = 0;
    settings[DOUBLE_DEVICES] = DEFAULT_DEVICES;
    refusals = 0;
    first_refusal[0] = 0;
    double_forget_calls();
}

void double_forget_calls(void) {
    pthread_mutex_lock(&lock);
    memset(counts, 0, sizeof counts);
    memset(latest, 0, sizeof latest);
    pthread_mutex_unlock(&lock);
}

void log_call(double_call call) {
    call.device = current_device();
    pthread_mutex_lock(&lock);
    counts[call.kind]++;
    latest[call.kind] = call;
    pthread_mutex_unlock(&lock);
}

int64_t double_count(double_kind kind) {
    pthread_mutex_lock(&lock);
    int64_t count = counts[kind];
    pthread_mutex_unlock(&lock);
    return count;
}

double_call double_latest(double_kind kind) {
    pthread_mutex_lock(&lock);
    double_call call = latest[kind];
    pthread_mutex_unlock(&lock);
    return call;
}

bool refuse(const char *format, ...) {
    if (refusals++) return false;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(first_refusal, sizeof first_refusal, format, arguments);
    va_end(arguments);
    return false;
}

bool require(bool holds, const char *function, const char *rule) {
    return holds || refuse("%s needs %s", function, rule);
}

int64_t double_refusals(void) { return refusals; }

const char *double_first_refusal(void) { return first_refusal; }
