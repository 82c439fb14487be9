# Oclgrind, a browser and Ray, on a network that has nothing but loopback.
install_debian_packages oclgrind chromium iproute2
uv pip install --quiet -r pyproject.toml --extra ray playwright
unshare --net --map-root-user sh -c 'ip link set lo up && pytest tests/slow/test_live_page.py tests/slow/test_oclgrind.py tests/slow/test_ray.py'
