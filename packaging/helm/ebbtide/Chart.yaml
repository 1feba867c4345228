apiVersion: v2
name: ebbtide
description: Archives and purges expired rows from live MySQL, MariaDB, PostgreSQL and SQLite databases
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
