"""The cards of many kinds of machine, for the simulated nvidia-smi.

Each entry says what its public source recorded and what is composed. The sources show nvidia-smi's
table, so the CSV spelling of every value is ours. In all entries the UUIDs and pids are composed,
and so is `memory.free`, as the total less what is used. Of the processes, only those of type C or
C+G are kept, since `--query-compute-apps` lists no others.
"""

NA = "[N/A]"
NO_PID = 4194304  # No process can have this pid.
REMOTE_DESKTOP = "/usr/libexec/gnome-remote-desktop-daemon"
MPS_SERVER = "nvidia-cuda-mps-server"


def card(name, used, total, load=0, mig=NA, mode="Default", display="Disabled", users=()):
    """`users` are pairs of a compute process's name and its MiB."""
    return {
        "name": name,
        "memory.used": used,
        "memory.total": total,
        "utilization.gpu": load,
        "mig.mode.current": mig,
        "compute_mode": mode,
        "display_active": display,
        "users": list(users),
    }


# Composed.
A100 = card("NVIDIA A100-SXM4-80GB", 4, 81920, mig="Disabled")
_DGX_DISPLAY = card("NVIDIA DGX Display", 1, 3911)
_A100_WITH_MIG = card("NVIDIA A100-SXM4-80GB", 0, 81251, load=NA, mig="Enabled")

MACHINES = {
    # Recorded: github.com/snowflakedb/ArcticTraining/pull/345, driver 580.126.09. That memory
    # reads [N/A] in CSV is recorded in github.com/unslothai/unsloth/pull/10703.
    "DGX Spark": [card("NVIDIA GB10", NA, NA)],
    # The card is as above. The process is recorded in github.com/mostlygeek/llama-swap/issues/782.
    "DGX Spark at work": [card("NVIDIA GB10", NA, NA, users=[("/usr/local/bin/python", 19135)])],
    # Recorded: github.com/anduril/jetpack-nixos/pull/371, driver 540.4.0.
    "Jetson Orin": [card("Orin (nvgpu)", NA, NA, load=NA, mode=NA, display=NA)],
    # Recorded: the README of github.com/maawad/affinity-test, driver 495.29.05.
    "idle MPS server": [card("Quadro GV100", 151, 32508, users=[(MPS_SERVER, 27)])],
    # The card is recorded in github.com/kubernetes-sigs/dra-driver-nvidia-gpu/pull/889, driver
    # 580.126.09. Its two processes are composed.
    "MPS server at work": [
        card(
            "Tesla T4",
            167,
            15360,
            100,
            NA,
            "Exclusive_Process",
            users=[(MPS_SERVER, 30), ("sample", 134)],
        )
    ],
    # Recorded: github.com/4paradigm/k8s-vgpu-scheduler/issues/7, driver 440.64.00, whose table
    # has no MIG column.
    "V100 in a container": [card("Tesla V100-SXM2-16GB", 112, 16160)],
    # Recorded: github.com/noonghunna/club-3090/issues/1229, driver 610.57.04. Its processes are
    # left out here, as a container would hide them.
    "two RTX 5090 with hidden jobs": [
        card("NVIDIA GeForce RTX 5090", 29324, 32607),
        card("NVIDIA GeForce RTX 5090", 30357, 32607, load=2, display="Enabled"),
    ],
    # Recorded in a guide to installing CUDA on Ubuntu, in a public GitHub repository whose address
    # we lack. The table is dated Thu Jun 6 16:14:47 2024, with driver 535.171.04.
    "RTX 4090 with a desktop": [
        card(
            "NVIDIA GeForce RTX 4090", 1102, 24564, display="Enabled", users=[(REMOTE_DESKTOP, 510)]
        )
    ],
    # Recorded in Japanese notes on nvidia-smi, in a public GitHub repository whose address we
    # lack. The table is dated Sun Sep 8 15:46:13 2024, with driver 555.58.02.
    "two GTX 1080 with a desktop": [
        card("NVIDIA GeForce GTX 1080", 169, 8192, users=[(REMOTE_DESKTOP, 158)]),
        card("NVIDIA GeForce GTX 1080", 294, 8192, display="Enabled"),
    ],
    # Recorded in Korean notes on setting up a DGX Station, in a public GitHub repository whose
    # address we lack, with driver 470.141.03. The table cuts the A100s' name short.
    "DGX Station with MIG": [*[_A100_WITH_MIG] * 3, _DGX_DISPLAY, _A100_WITH_MIG],
    # The display card and its index are as above. The A100s without MIG are composed.
    "DGX Station": [A100, A100, A100, _DGX_DISPLAY, A100],
    # Composed.
    "compute modes": [
        {**A100, "compute_mode": "Prohibited"},
        {**A100, "compute_mode": "Exclusive_Process"},
    ],
}
