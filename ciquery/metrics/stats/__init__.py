"""Statistics on bare numbers. Nothing here knows of CI."""
