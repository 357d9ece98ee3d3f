"""The national NFS-e: a DPS, the declaration of a service, goes to Sefin and comes back as an invoice."""
