// What a middleware needs of ROS.

#include <rcutils/error_handling.h>
#include <rcutils/strdup.h>
#include <rmw/event.h>
#include <rmw/events_statuses/events_statuses.h>
#include <rmw/features.h>
#include <rmw/get_network_flow_endpoints.h>
#include <rmw/get_node_info_and_types.h>
#include <rmw/get_service_names_and_types.h>
#include <rmw/get_topic_endpoint_info.h>
#include <rmw/get_topic_names_and_types.h>
#include <rmw/rmw.h>
#include <rosidl_typesupport_introspection_c/message_introspection.h>

#if __has_include(<rmw/dynamic_message_type_support.h>)
#include <rmw/dynamic_message_type_support.h>
#endif
#if __has_include(<rmw/get_service_endpoint_info.h>)
#include <rmw/get_service_endpoint_info.h>
#endif
