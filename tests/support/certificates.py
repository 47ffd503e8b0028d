"""A certificate for loopback, from an authority of its own."""

import trustme


def certify(folder):
    """Write ca.pem, cert.pem and key.pem, and return the flags that serve with them."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"]
