"""Loopback receivers that apply the rules of real ones."""

import socket
import struct
from types import SimpleNamespace

import numpy as np
from pythonosc.osc_packet import OscPacket
from scipy.spatial.transform import Rotation


class Receiver(socket.socket):
    def __init__(self):
        super().__init__(type=socket.SOCK_DGRAM)
        self.bind(("127.0.0.1", 0))
        self.settimeout(10)
        self.address = "{}:{}".format(*self.getsockname())

    def read_opentrack(self):
        """As opentrack's tracker-udp, which ignores other sizes and non-finite values.

        Its tracker-neuralnet gives x to the user's left, y up and z away from the camera, in centimeters, and yaw to
        the right, pitch up and roll to the left shoulder, in degrees.
        """
        pose = np.array(struct.unpack("<6d", self.recv(65536)))
        assert np.isfinite(pose).all()
        return pose

    def read_vmc(self):
        """One frame, as EVMC4U's ExternalReceiver, which ignores a message with other argument types.

        Positions are in Unity's axes: x to the avatar's right, y up and z forward, in meters.
        """
        frame = SimpleNamespace(positions={}, rotations={}, weights={})
        while True:
            datagram = self.recv(65536)
            assert len(datagram) <= 1500  # the specification's limit
            for timed in OscPacket(datagram).messages:
                match timed.message.address, timed.message.params:
                    case "/VMC/Ext/OK", [int(is_loaded)]:
                        frame.is_loaded = is_loaded
                    case "/VMC/Ext/T", [float(time)]:
                        frame.time = time
                    case "/VMC/Ext/Root/Pos" | "/VMC/Ext/Bone/Pos", [str(name), *values]:
                        assert [type(value) for value in values] == [float] * 7
                        assert abs(np.linalg.norm(values[3:]) - 1) < 1e-6
                        frame.positions[name], frame.rotations[name] = values[:3], Rotation.from_quat(values[3:])
                    case "/VMC/Ext/Blend/Val", [str(name), float(weight)]:
                        frame.weights[name] = weight
                    case "/VMC/Ext/Blend/Apply", []:
                        return frame
                    case unknown:
                        raise AssertionError(f"the receiver would ignore {unknown}")
