// Prints a line for each frame on /image, until its publisher leaves.

#include <hazcat/hazcat.h>
#include <stdio.h>

static hazcat_status show(const hazcat_loan *frame) {
    hazcat_image_info info;
    const void *pixels;
    size_t size;
    hazcat_status status = hazcat_loan_image_info(frame, &info);
    status = status ? status : hazcat_loan_data(frame, &pixels);
    status = status ? status : hazcat_loan_size(frame, &size);
    if (status == HAZCAT_OK && size > 0) {
        printf("%ux%u %s, first byte %d\n", info.width, info.height, info.encoding,
               *(const uint8_t *)pixels);
        fflush(stdout);
    }
    return status;
}

int main(void) {
    hazcat_node *node = NULL;
    hazcat_type *image = NULL;
    hazcat_subscriber *frames = NULL;
    hazcat_subscriber_options newest = HAZCAT_INIT(hazcat_subscriber_options);
    newest.depth = 1;

    hazcat_status status = hazcat_node_new("viewer", NULL, &node);
    status = status ? status : hazcat_type_image(&image);
    status = status ? status : hazcat_subscriber_new(node, "/image", image, &newest, &frames);
    while (status == HAZCAT_OK) {
        hazcat_loan frame;
        status = hazcat_subscriber_recv_or_end(frames, &frame);
        status = status ? status : show(&frame);
        hazcat_loan_release(&frame);
    }
    if (status != HAZCAT_NOTHING) {
        fprintf(stderr, "viewer: %s\n", hazcat_last_error());
    }

    hazcat_subscriber_free(frames);
    hazcat_type_free(image);
    hazcat_node_free(node);
    return status != HAZCAT_NOTHING;
}
