<?xml version="1.0"?>
<package format="3">
  <name>rmw_hazcat</name>
  <version>0.2.0</version>
  <description>A ROS 2 middleware on Hazcat: shared memory for unmodified nodes, with no daemon</description>
  <maintainer email="maintainers@hazcat.invalid">The Hazcat project</maintainer>
  <license>MIT</license>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <build_depend>libclang-dev</build_depend>

  <depend>rcutils</depend>
  <depend>rmw</depend>
  <depend>rosidl_runtime_c</depend>
  <depend>rosidl_typesupport_introspection_c</depend>
  <depend>rosidl_typesupport_introspection_cpp</depend>

  <member_of_group>rmw_implementation_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
