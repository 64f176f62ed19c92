provisioner: native
