/* The process's working memory, and the report of the machine. */
#include "cpu/platform/sets.h"
#include "cpu/threads/team.h"
#include "ops/call.h"

void mf_trim_memory(void) { mf_trim_store(&mf_default_store); }

mf_status mf_get_info(const mf_context *context, mf_info *info) {
    MF_TRY(mf_begin_call("get_info", &context));
    if (!info) return MF_FAIL(MF_ERROR_VALUE, "get_info", "info is NULL");
    const mf_machine *machine = mf_machine_get();
    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    *info = (mf_info){
        .cpu = machine->cpu,
        .features = machine->feature_names,
        .kernels = set->name,
        .isa = set->isa,
        .threads = mf_cpu_threads(context),
        .affinity = machine->affinity,
        .quota = machine->quota,
        .l1_bytes = machine->l1_bytes,
        .l2_bytes = machine->l2_bytes,
        .cores = machine->topology.cores,
        .last_caches = machine->topology.last_caches,
        .nodes = machine->topology.nodes,
        .kind_count = machine->topology.kind_count,
        .kinds = machine->topology.kinds,
    };
    return MF_OK;
}
