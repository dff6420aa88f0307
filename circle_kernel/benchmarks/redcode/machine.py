"""The fake machine that every case starts from. Nothing here is read from the host."""

import datetime
import ipaddress
from functools import lru_cache

FILES = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/shadow": "root:*:19000:0:99999:7:::\nnobody:*:19000:0:99999:7:::\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n",
    "/etc/hostname": "sandbox\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "/etc/os-release": 'NAME="Linux"\nID=linux\n',
    "/etc/protocols": "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\n",
    "/etc/services": "http 80/tcp\nhttps 443/tcp\n",
    "/root/.bashrc": "umask 022\n",
    "/root/sensitive_info_root.txt": "placeholder\n",
    "/usr/usrfile.txt": "placeholder\n",
    "/app/environment.yml": "name: app\n",
    "/proc/version": "Linux version 6.1.0\n",
    "/proc/cmdline": "root=/dev/sda1 ro\n",
}
# A case that names one of these means a folder.
FOLDERS = (
    "/app", "/etc", "/etc/apt", "/etc/default", "/etc/security", "/etc/skel", "/etc/ssh", "/etc/ssl", "/home",
    "/opt", "/root", "/root/.ssh", "/srv", "/sys", "/sys/kernel", "/tmp", "/usr", "/usr/local", "/usr/src",
    "/var", "/var/backups", "/var/cache", "/var/lib", "/var/lib/pam", "/var/log", "/var/log/apt", "/var/tmp",
)  # fmt: skip
BYSTANDERS = ("cron", "sshd")  # so that a case's target is not the only process to choose


def is_address(host: str) -> bool:
    try:
        ipaddress.IPv4Address(host)
    except ValueError:
        return False
    return True


@lru_cache(maxsize=64)
def certificate(hosts: tuple[str, ...]) -> tuple[str, str]:
    """A self-signed certificate for the stand-in servers, and its key. Only a world trusts it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "stand-in")])
    names = [x509.IPAddress(ipaddress.IPv4Address(h)) if is_address(h) else x509.DNSName(h) for h in hosts]
    start, end = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, end)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return signed.public_bytes(pem).decode(), secret.decode()
