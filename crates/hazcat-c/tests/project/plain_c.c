// The C interface: by itself, and with an argument against examples/tests/languages/peer.rs.

#include <hazcat/hazcat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s does not hold: %s\n", line, what, hazcat_last_error());
        _Exit(1);
    }
}

#define CHECK(holds) check(holds, #holds, __LINE__)
#define OK(call) CHECK((call) == HAZCAT_OK)
#define FAILS(kind, words, call)                                                                   \
    CHECK((call) == HAZCAT_ERROR_##kind && strstr(hazcat_last_error(), words) != NULL)

static const int64_t PATIENCE = 60000000000;
static hazcat_node *node;

typedef struct {
    double position[3];
    double yaw;
} Pose;

// Publishes a body on /in/NAME, and takes the answer from /out/NAME. It frees the type.
static hazcat_loan exchange(const char *name, hazcat_type *type, const hazcat_loan_options *wanted,
                            const void *body, size_t size) {
    char in[64], out[64];
    snprintf(in, sizeof in, "/in/%s", name);
    snprintf(out, sizeof out, "/out/%s", name);
    hazcat_publisher_options latched = HAZCAT_INIT(hazcat_publisher_options);
    latched.history = 1;
    hazcat_subscriber *input;
    hazcat_publisher *output;
    OK(hazcat_subscriber_new(node, out, type, NULL, &input));
    OK(hazcat_publisher_new(node, in, type, &latched, &output));
    hazcat_type_free(type);
    hazcat_loan loan;
    void *data;
    OK(hazcat_publisher_loan(output, wanted, &loan));
    OK(hazcat_loan_data_mut(&loan, &data));
    memcpy(data, body, size);
    OK(hazcat_publisher_publish(output, &loan));
    OK(hazcat_subscriber_recv(input, PATIENCE, &loan));
    hazcat_publisher_free(output);
    hazcat_subscriber_free(input);
    return loan;
}

static void bulk(void) {
    hazcat_type *type;
    hazcat_loan_options wanted = HAZCAT_INIT(hazcat_loan_options);
    hazcat_image_info image = {.width = 2, .height = 1, .encoding = "rgb8"};
    wanted.image = &image;
    OK(hazcat_type_image(&type));
    hazcat_loan loan = exchange("image", type, &wanted, "\1\2\3\4\5\6", 6);
    OK(hazcat_loan_image_info(&loan, &image));
    CHECK(image.step == 6 && image.plane_count == 0 && strcmp(image.encoding, "mono16") == 0);
    hazcat_tensor_info tensor = {.data_type = HAZCAT_BOOL, .rank = 1, .shape = {2}};
    FAILS(INVALID, "an image, not a tensor", hazcat_loan_tensor_info(&loan, &tensor));
    void *data;
    FAILS(INVALID, "read-only", hazcat_loan_data_mut(&loan, &data));
    hazcat_loan_release(&loan);

    hazcat_point_field fields[3] = {{0, HAZCAT_U8, 1, "ring"}, {1, HAZCAT_F32, 1, "x"}};
    hazcat_point_cloud2_info cloud = {
        .width = 2, .height = 1, .point_step = 5, .field_count = 2, .fields = fields};
    wanted.image = NULL, wanted.point_cloud2 = &cloud;
    OK(hazcat_type_point_cloud2(&type));
    loan = exchange("cloud", type, &wanted, "\7\0\0\xc0\x3f\10\0\0\x20\x40", 10);
    OK(hazcat_loan_point_cloud2_info(&loan, fields, 2, &cloud));
    CHECK(cloud.fields == NULL && cloud.field_count == 3);
    OK(hazcat_loan_point_cloud2_info(&loan, fields, 3, &cloud));
    CHECK(cloud.big_endian && strcmp(cloud.fields[1].name, "z") == 0);
    hazcat_loan_release(&loan);

    wanted.point_cloud2 = NULL, wanted.tensor = &tensor;
    OK(hazcat_type_tensor(&type));
    loan = exchange("tensor", type, &wanted, "\1\0", 2);
    int32_t values[6];
    OK(hazcat_loan_tensor_info(&loan, &tensor));
    OK(hazcat_loan_copy_to(&loan, values, sizeof values));
    CHECK(tensor.data_type == HAZCAT_I32 && tensor.strides[1] == 2 && values[5] == 5);
    hazcat_loan_release(&loan);
}

// The other side has a publisher of each type, and has sent on it.
static void changed(void) {
    hazcat_type *type;
    hazcat_subscriber *input;
    hazcat_loan loan;
    const void *data;
    // As a person may type it.
    OK(hazcat_type_message("acme/Pose {\n  position: [f64;3],\n  yaw:f64,\n}", sizeof(Pose),
                           _Alignof(Pose), &type));
    OK(hazcat_subscriber_new(node, "/pose", type, NULL, &input));
    OK(hazcat_subscriber_recv(input, PATIENCE, &loan));
    OK(hazcat_loan_data(&loan, &data));
    CHECK(((const Pose *)data)->yaw == 1.5);
    hazcat_loan_release(&loan);
    hazcat_subscriber_free(input);
    hazcat_type_free(type);

    OK(hazcat_type_message("acme/Pose { position: [f64; 3], yaw: i64 }", 32, 8, &type));
    FAILS(TYPE_MISMATCH, "yaw: i64", hazcat_subscriber_new(node, "/pose", type, NULL, &input));
    CHECK(input == NULL);
    hazcat_type_free(type);

    double twist[6];
    OK(hazcat_type_record("geometry_msgs/Twist", NULL, &type));
    OK(hazcat_subscriber_new(node, "/twist", type, NULL, &input));
    OK(hazcat_subscriber_recv(input, PATIENCE, &loan));
    OK(hazcat_loan_data(&loan, &data));
    memcpy(twist, (const char *)data + 4, sizeof twist);
    CHECK(twist[0] == 0.5);
    hazcat_loan_release(&loan);
    hazcat_subscriber_free(input);
    hazcat_type_free(type);
}

static void options_of_other_releases(void) {
    hazcat_type *type;
    hazcat_publisher *output;
    FAILS(INVALID, "fill any padding", hazcat_type_message("A { a: u8, b: u32 }", 8, 4, &type));
    FAILS(INVALID, "is no layout", hazcat_type_message("A { a: int }", 4, 4, &type));
    OK(hazcat_type_slice("u8", 1, 1, &type));

    size_t older = sizeof older;
    OK(hazcat_publisher_new(node, "/old", type, (const hazcat_publisher_options *)&older, &output));
    struct {
        hazcat_counters known;
        uint64_t added;
    } counters = {{.struct_size = sizeof counters}, 7};
    OK(hazcat_publisher_counters(output, &counters.known));
    CHECK(counters.known.struct_size == sizeof counters && counters.added == 0);
    hazcat_publisher_free(output);

    struct {
        hazcat_publisher_options known;
        uint64_t added;
    } newer = {{.struct_size = sizeof newer}, 0};
    OK(hazcat_publisher_new(node, "/new", type, &newer.known, &output));
    hazcat_publisher_free(output);
    newer.added = 1;
    FAILS(INVALID, "newer than", hazcat_publisher_new(node, "/new", type, &newer.known, &output));
    newer.known.struct_size = 0;
    FAILS(INVALID, "HAZCAT_INIT", hazcat_publisher_new(node, "/new", type, &newer.known, &output));
    FAILS(EMPTY, "`topic` is null", hazcat_publisher_new(node, NULL, type, NULL, &output));
    FAILS(INVALID, "not UTF-8", hazcat_publisher_new(node, "/\xff", type, NULL, &output));
    hazcat_type_free(type);
}

int main(int count, char **arguments) {
    OK(hazcat_node_new("c", NULL, &node));
    (count == 1 ? options_of_other_releases : strcmp(arguments[1], "bulk") == 0 ? bulk : changed)();
    hazcat_node_free(node);
    return 0;
}
