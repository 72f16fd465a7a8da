<!--
  Fast DDS for 4K images on one host: shared memory alone, with room for five whole images.

  maxMessageSize is the fastest of 32 KiB, 65,500 bytes, 256 KiB, 1 MiB and 32 MiB, with Fast DDS
  2.14. The last sends an image unfragmented, and still takes longer. Measure again for another
  release.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>memory</transport_id>
      <type>SHM</type>
      <maxMessageSize>65500</maxMessageSize>
      <segment_size>134217728</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>memory</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
