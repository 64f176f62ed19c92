trustedNamespaces: [platform]
