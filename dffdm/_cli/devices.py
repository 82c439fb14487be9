"""`dffdm devices`."""

import click

from dffdm.errors import DeviceError


@click.command()
def devices() -> None:
    """List the devices that can run here, by the names that --device takes."""
    from dffdm._engine import isa
    from dffdm._engine.opencl import drivers

    click.echo(f"{'cpu':10}native code, using {isa.get_isa_name()} (this CPU supports {', '.join(isa.SUPPORTED)})")
    try:
        opencl_devices = drivers.select_devices()
    except DeviceError as error:
        click.echo(f"{'opencl':10}{error}")
        return
    for device in opencl_devices:
        try:
            _compile_test_kernel(device.name)
        except DeviceError as error:
            click.echo(f"{device.name:10}cannot be used: {str(error).removeprefix(f'{device.name}, ')}")
        else:
            kind, units = "CPU" if device.is_cpu else "GPU", device.handle.max_compute_units
            memory = f"{device.handle.global_mem_size / 2**30:.1f} GiB"
            click.echo(f"{device.name:10}{device.description}: {kind}, {units} compute units, {memory}")


def _compile_test_kernel(name: str) -> None:
    """A driver may list a device that it cannot compile for."""
    from dffdm._engine.devices import open_backend
    from dffdm._engine.graph import Graph
    from dffdm._engine.operations import Relu

    open_backend(Graph(4, (Relu(inputs=(0,)),), (1,)), name, typical_size=(8, 8))
