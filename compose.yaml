# scoregate on PostgreSQL. Set SCOREGATE_ADMIN_KEY and POSTGRES_PASSWORD, then run `docker compose up`.
services:
  scoregate:
    build: .
    init: true
    restart: unless-stopped
    # Longer than server.grace_seconds, so that open streams finish and the spool drains.
    stop_grace_period: 40s
    ports:
      - 127.0.0.1:7400:7400
    environment:
      SCOREGATE_STORAGE__URL: postgresql://scoregate@database/scoregate
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      SCOREGATE_ADMIN_KEY: ${SCOREGATE_ADMIN_KEY:?}
      SCOREGATE_CLIENT_KEYS:
      OPENAI_API_KEY:
    volumes:
      - ./config.toml:/etc/scoregate/config.toml:ro
      - spool:/data
    depends_on:
      - database

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: scoregate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data

volumes:
  spool:
  database:
