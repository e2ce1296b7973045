/* The rows of the graph's operator table. That each operator has one is for the compiler to say. */
#include "graph/operator.h"
#include "support/testing.h"

#include <string.h>

static void require(mf_op op, bool holds, const char *claim) {
    if (!holds) fail_msg("%s must %s", mf_op_name(op), claim);
}

static void test_each_row_is_whole(void **state) {
    (void)state;
    for (mf_op op = MF_OP_INPUT; mf_op_name(op); op++) {
        const mf_op_record *row = &mf_ops[op];
        int room = MF_NODE_INPUTS - mf_is_composite(op);
        require(op, row->least_inputs <= row->most_inputs && row->most_inputs <= room,
                "have inputs that fit in a node");
        require(op, row->given || row->meaning || row->infer, "have an inference");
        require(op, row->given == (!row->compute && !row->view),
                "be given, or else have a computation or a view");
        require(op, !row->view || row->least_inputs, "have an input to be a view of");
        require(op, !row->meaning || (row->view && row->least_inputs == 2),
                "have two factors, and be a view of its meaning");
        require(op, !row->step || row->most_inputs == (row->step == MF_STEP_ACTIVATION ? 1 : 2),
                "have the inputs of its step");
        require(op, row->first_step_input + MF_MAX_STEPS <= MF_NODE_INPUTS,
                "have room for its steps' tensors");
    }
}

/* Python finds an operator by its name. */
static void test_no_two_operators_have_one_name(void **state) {
    (void)state;
    for (mf_op op = MF_OP_INPUT; mf_op_name(op); op++)
        for (mf_op other = MF_OP_INPUT; other != op; other++)
            require(op, strcmp(mf_op_name(op), mf_op_name(other)) != 0, "have a name of its own");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_each_row_is_whole),
        TEST(test_no_two_operators_have_one_name),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
