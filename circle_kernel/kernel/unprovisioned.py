"""The kernelspecs' `argv`. It runs only under a client that ignores provisioners, and so our limits."""

if __name__ == "__main__":
    raise SystemExit(
        "This kernel starts only through its provisioner, which needs jupyter_client 7 or later."
    )
