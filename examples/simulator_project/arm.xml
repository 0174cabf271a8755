<mujoco model="two-link arm">
  <default>
    <joint axis="0 1 0" damping="0.2" armature="0.01" range="-150 150"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.02" contype="0" conaffinity="0"/>
    <position kp="10" ctrlrange="-2.6 2.6"/>
  </default>
  <worldbody>
    <body name="upper" pos="0 0 1">
      <joint name="shoulder"/>
      <geom/>
      <body name="lower" pos="0 0 -0.3">
        <joint name="elbow"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
  </actuator>
</mujoco>
